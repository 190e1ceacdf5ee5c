import json
import random
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from edge.delivery import outbox as module
from edge.delivery.database import Database
from edge.delivery.outbox import FILE_NAME, Outbox
from edge.errors import InputError
from tests.support.common import wait_for
from tests.support.delivery import running


def event(number, kind="fall", severity="critical", cause="detected"):
    return {"n": number, "type": kind, "severity": severity, "cause": cause, "pad": "x" * 300}


def put(outbox, events, incidents=None):
    outbox.add(events, incidents or {})
    outbox.flush()


def numbers(outbox):
    return [json.loads(body)["n"] for _, body in outbox.after(0, 10**6)]


def saved(folder, count):
    outbox = Outbox(folder, 1000)
    put(outbox, map(event, range(count)))
    outbox.close(30)
    return folder / FILE_NAME


def reopened(outbox, folder):
    outbox.close(30)
    again = Outbox(folder, 1000)
    again.close(30)
    return again


def test_events_and_incidents_outlive_the_process_until_they_are_removed(tmp_path):
    outbox = Outbox(tmp_path, 100)
    put(outbox, [event(0), event(1, "presence", "info"), event(2)], {"a": {"x": 1}, "b": {}})
    put(outbox, [], {"b": None})
    outbox.remove([outbox.after(0, 1)[0][0]])
    again = reopened(outbox, tmp_path)
    assert numbers(again) == [1, 2] and again.take_found_incidents() == [{"x": 1}]
    assert (tmp_path / FILE_NAME).stat().st_mode & 0o077 == 0


def test_an_event_is_on_disk_before_it_may_be_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "DISK_PATIENCE_S", 60)
    with closing(Outbox(tmp_path, 100)) as outbox:
        outbox.add([event(0)], {})
        assert numbers(outbox) == []
        outbox.flush()
        with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
            assert database.execute("SELECT count(*) FROM events").fetchone() == (1,)
        assert numbers(outbox) == [0]


def test_routine_events_are_shed_first_and_falls_last(tmp_path):
    outbox = Outbox(tmp_path, 4)
    put(outbox, [event(0), event(1, "fault", "warning"), event(2, cause="repeat")])
    put(outbox, [event(n, "presence", "info") for n in range(3, 9)])
    assert numbers(outbox) == [0, 1, 7, 8]
    put(outbox, map(event, range(9, 12)))
    assert numbers(reopened(outbox, tmp_path)) == [0, 9, 10, 11] and outbox.shed == 8


def test_a_damaged_file_is_set_aside_and_what_is_readable_is_saved(tmp_path):
    path = saved(tmp_path, 200)
    broken = bytearray(path.read_bytes())
    broken[10 * 4096 : 11 * 4096] = b"\xff" * 4096
    path.write_bytes(broken)
    outbox = Outbox(tmp_path, 1000)
    assert (tmp_path / f"{FILE_NAME}.damaged-1").read_bytes() == broken
    assert "damaged-1" in outbox.damage and len(outbox) > 180
    assert numbers(reopened(outbox, tmp_path)) == sorted(numbers(outbox))


def test_damage_found_on_a_read_only_disk_is_set_aside_once_it_can_be(tmp_path, monkeypatch):
    path = saved(tmp_path, 3)
    path.write_bytes(path.read_bytes().replace(b'"n":1', b'"n":7'))
    monkeypatch.setattr(module, "DISK_RETRY_S", 0.02)
    with monkeypatch.context() as read_only:
        read_only.setattr(Database, "set_aside", lambda _: (tmp_path / "absent" / "x").touch())
        outbox = Outbox(tmp_path, 100)
        assert numbers(outbox) == [0, 2]
    assert "damaged-1" in wait_for(lambda: outbox.damage)
    assert numbers(reopened(outbox, tmp_path)) == [0, 2]


def test_a_file_cut_to_nothing_is_damage_too(tmp_path):
    saved(tmp_path, 3).write_bytes(b"")
    with closing(Outbox(tmp_path, 100)) as outbox:
        assert outbox.damage


@pytest.mark.parametrize("seed", range(30))
def test_no_damage_crashes_it_changes_an_event_or_loses_one_silently(tmp_path, seed):
    rng, path = random.Random(seed), saved(tmp_path, 30)
    broken = bytearray(path.read_bytes())
    for _ in range(rng.choice([1, 10, 300])):
        near_a_header = rng.randrange(0, len(broken), 4096) + rng.randrange(60)
        broken[rng.choice([near_a_header, rng.randrange(len(broken))])] = rng.randrange(256)
    path.write_bytes(broken[: rng.choice([len(broken)] * 3 + [rng.randrange(1, len(broken))])])
    outbox = Outbox(tmp_path, 1000)
    put(outbox, [event(30)])
    bodies = [json.loads(body) for _, body in outbox.after(0, 100)]
    assert all(body == event(body["n"]) for body in bodies) and bodies[-1]["n"] == 30
    assert len(bodies) == 31 or outbox.damage
    assert numbers(reopened(outbox, tmp_path)) == numbers(outbox)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"noise" * 999)])
def test_a_file_lost_while_running_is_rebuilt_from_memory(tmp_path, harm):
    outbox = Outbox(tmp_path, 100)
    put(outbox, [event(0)], {"a": {"x": 1}})
    wait_for(lambda: outbox._saved_revision == outbox._revision)
    harm(tmp_path / FILE_NAME)
    put(outbox, [event(1)])
    again = reopened(outbox, tmp_path)
    assert numbers(again) == [0, 1] and again.take_found_incidents() == [{"x": 1}]


def test_a_file_lost_in_the_middle_of_a_save_is_reported_before_it_is_rebuilt(tmp_path):
    file, reports = tmp_path / FILE_NAME, []
    outbox = Outbox(tmp_path, 100, lambda replaced: reports.append((replaced, file.exists())))
    put(outbox, [event(0)])
    wait_for(lambda: outbox._saved_revision == outbox._revision)

    def lose_and_write():
        del outbox._write
        file.unlink()
        outbox._write()

    outbox._write = lose_and_write
    put(outbox, [event(1)])
    assert numbers(reopened(outbox, tmp_path)) == [0, 1]
    assert (True, False) in reports


def test_an_old_copy_put_back_while_running_loses_and_reopens_nothing(tmp_path):
    path, outbox = tmp_path / FILE_NAME, Outbox(tmp_path, 100)
    put(outbox, [event(0)], {"open": {"x": 1}, "ended": {"x": 2}})
    wait_for(lambda: outbox._saved_revision == outbox._revision)
    shutil.copy2(path, tmp_path / "copy")
    put(outbox, [event(1)], {"open": {"x": 3}, "ended": None})
    wait_for(lambda: outbox._saved_revision == outbox._revision)
    (tmp_path / "copy").rename(path)
    again = reopened(outbox, tmp_path)
    assert not outbox.take_found_incidents() and numbers(outbox) == numbers(again) == [0, 1]
    assert again.take_found_incidents() == [{"x": 3}]


def test_a_disk_that_comes_late_loses_neither_its_events_nor_ours(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "DISK_RETRY_S", 0.02)
    with closing(sqlite3.connect(saved(tmp_path, 3), isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        outbox = Outbox(tmp_path, 100)
        put(outbox, [event(3), event(4)])
        assert numbers(outbox) == [3, 4] and "locked" in outbox.problem
    wait_for(lambda: outbox.problem is None)
    assert sorted(numbers(reopened(outbox, tmp_path))) == [0, 1, 2, 3, 4]


def test_a_hanging_disk_holds_no_event_for_long_and_is_named(tmp_path, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(Database, "write", lambda *_: answer.wait())
    monkeypatch.setattr(module, "DISK_PATIENCE_S", 0.1)
    monkeypatch.setattr(module, "DISK_HUNG_S", 0.2)
    with closing(Outbox(tmp_path, 100)) as outbox:
        put(outbox, [event(0)])
        assert numbers(outbox) == [0]
        assert "does not answer" in wait_for(lambda: outbox.problem)
        answer.set()
        wait_for(lambda: outbox.problem is None)


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    path = saved(tmp_path, 1)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(InputError, match="format 2, from a newer edgewatch"):
        Outbox(tmp_path, 100)
    assert path.read_bytes() == before


def test_the_first_format_still_opens(tmp_path, broker):
    shutil.copy(Path(__file__).with_name("outbox-v1.sqlite"), tmp_path / FILE_NAME)
    subscriber = broker.subscribe()
    with running(tmp_path, broker.url) as box:
        (resumed,) = wait_for(lambda: subscriber.events(cause="resumed"))
        assert subscriber.events()[0]["state"] == "start"
        assert subscriber.events()[0]["incident"] == resumed["incident"]
        assert [(o.source, f.key) for o, f in box.open_findings()] == [("ceiling", "1")]
