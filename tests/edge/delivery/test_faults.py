"""The quick form of the fault suite, and the real service under the same faults."""

import time
from datetime import datetime, timezone

import psutil
import pytest

from benchmarks.faults import delivery
from benchmarks.faults.box import Box
from tests.support.bundles import blob_bundle
from tests.support.clips import blob_frames, write_video
from tests.support.common import edgewatch, wait_for
from tests.support.delivery import COMMAND, check_schemas


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_nothing_is_lost_through_kills_restarts_and_half_open_connections(tmp_path, protocol):
    result = delivery.run(tmp_path, events=120, kills=6, protocol=protocol)
    assert result["raised"] >= 120 and result["half_open"] and result["broker_restarts"]
    assert not {key: result[key] for key in delivery.FAILURES if result[key]}


def test_the_suite_sees_each_kind_of_failure():
    def heard(number, incident, state, name):
        stamp = datetime.now(timezone.utc).isoformat()
        fields = {"id": name, "incident": incident, "state": state, "time": stamp}
        return fields | {"cause": "detected", "detail": {"number": number}}

    events = [heard(1, "a", "end", "x"), heard(0, "b", "start", "y"), heard(0, "b", "start", "z")]
    result = delivery.judge(dict.fromkeys(range(3), time.monotonic() - 60), events)
    assert all(result[key] for key in delivery.FAILURES)


def test_a_fall_outlives_an_outage_and_two_kills_of_the_real_service(tmp_path, broker):
    camera = {
        "source": write_video(tmp_path / "fall.mp4", blob_frames(seconds=15)),
        "model": blob_bundle(tmp_path / "model").folder,
        "rules": ["fall"],
    }
    subscriber = broker.subscribe()
    broker.stop()
    box = Box(tmp_path, broker.url, cameras={"bed": camera}, inference={"backend": "onnxruntime"})
    with box:
        wait_for(lambda: "READY=1" in box.notified, 60)
        wait_for(lambda: box.health()["incidents"], 60)
        shown = edgewatch("status", "--config", box.config).stdout
        assert "cannot reach" in shown and "fall" in shown and "camera bed" in shown
        fall = box.health()["incidents"][0]
    broker.start()
    with box:
        (start,) = wait_for(lambda: subscriber.events(type="fall", state="start"), 60)
        assert (start["incident"], start["time"]) == (fall["incident"], fall["started"])
        wait_for(lambda: subscriber.events(cause="resumed") and subscriber.json("health"))
        assert fall["incident"] in edgewatch("ack", "--config", box.config).stdout
        wait_for(lambda: subscriber.events(cause="acknowledged"))
    wait_for(lambda: subscriber.texts("status")[-1] == "offline")
    check_schemas(subscriber, "events", "health", "state")
    assert not subscriber.events(type="fault")


def test_the_real_service_raises_alarms_on_a_disk_that_takes_no_more(tmp_path, broker):
    subscriber = broker.subscribe()
    with Box(tmp_path, broker.url) as box:
        wait_for(lambda: subscriber.json("health"), 60)
        process = psutil.Process(box.process.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        subscriber.publish(COMMAND, {"command": "drill"})
        wait_for(lambda: subscriber.events(type="fall"))
        assert "cannot write" in wait_for(lambda: subscriber.events(type="fault"))[0]["reason"]
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        wait_for(lambda: subscriber.events(type="fault", state="end"))
        assert not list(box.state_dir.glob("*damaged*"))
