import os
import time

import pytest

from edge.delivery import clock
from edge.delivery.outbox import FILE_NAME
from edge.delivery.settings import AlarmSettings
from tests.support.common import wait_for
from tests.support.delivery import raise_fall, running
from tests.support.mosquitto import free_port

TODAY = 1_800_000_000


class FakeTime:
    uptime, offset = 100.0, TODAY

    def monotonic(self):
        return self.uptime

    def time(self):
        return self.uptime + self.offset


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(clock, "time", FakeTime())
    return clock.time


@pytest.mark.parametrize(
    "offset, synchronised, battery, last_run, problem",
    [
        (TODAY, True, False, 0, None),
        (TODAY, False, True, TODAY, None),
        (0, False, True, 0, "the clock has not been set"),
        (TODAY, False, False, 0, "the clock is not synchronised"),
        (TODAY, False, True, TODAY + 3600, "the clock is behind the time of the last run"),
    ],
)
def test_trust_at_boot(fake, monkeypatch, offset, synchronised, battery, last_run, problem):
    fake.offset = offset
    monkeypatch.setattr(clock, "is_synchronised", lambda: synchronised)
    monkeypatch.setattr(clock, "keeps_time_while_off", lambda: battery)
    assert clock.Clock(last_run).problem() == problem


@pytest.mark.parametrize("jump", [3600, -3600])
def test_a_jump_is_distrusted_until_the_clock_is_synchronised(fake, monkeypatch, jump):
    monkeypatch.setattr(clock, "is_synchronised", lambda: False)
    watched = clock.Clock()
    fake.offset += jump
    assert f"jumped by {jump:+} s" in watched.problem()
    assert watched.to_time(90).timestamp() == TODAY + jump + 90
    fake.uptime += 61
    assert watched.problem() == "the clock is not synchronised"
    monkeypatch.setattr(clock, "is_synchronised", lambda: True)
    assert watched.problem() is None


def test_events_of_1970_say_so_and_a_leap_of_decades_hurries_nothing(tmp_path, broker, monkeypatch):
    subscriber, real_time = broker.subscribe(), time.time
    monkeypatch.setattr(time, "time", time.monotonic)
    with running(tmp_path, broker.url, alarms=AlarmSettings(repeat_s=3600)) as box:
        raise_fall(box)
        box.command({"command": "pause", "minutes": 30}, "test")
        monkeypatch.setattr(time, "time", real_time)
        box._tick(time.monotonic())
        assert box.health()["pauses"] and not box.health()["clock"]["trusted"]
        raise_fall(box, state="end")
        wait_for(lambda: subscriber.events(state="end"))
    start, end = subscriber.events()
    assert start["time"] < "1980" < end["time"]
    assert not start["time_trusted"] and not end["time_trusted"]


def test_a_clock_that_resumes_earlier_after_a_power_cut_keeps_the_order_and_says_so(
    tmp_path, broker, monkeypatch
):
    monkeypatch.setattr(clock, "is_synchronised", lambda: False)
    monkeypatch.setattr(clock, "keeps_time_while_off", lambda: True)
    subscriber, real_time = broker.subscribe(), time.time
    with monkeypatch.context() as before_the_cut:
        before_the_cut.setattr(time, "time", lambda: real_time() + 3600)
        with running(tmp_path, f"mqtt://127.0.0.1:{free_port()}") as box:
            raise_fall(box)
        os.utime(tmp_path / FILE_NAME, (time.time(), time.time()))
    with running(tmp_path, broker.url):
        wait_for(lambda: subscriber.events(cause="resumed"))
    start, resumed = subscriber.events()
    assert start["time"] > resumed["time"]
    assert (start["time_trusted"], resumed["time_trusted"]) == (True, False)
