"""A state folder whose disk comes late, or that is moved or replaced."""

import shutil
import signal
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from benchmarks.faults.box import Box
from benchmarks.faults.delivery_box import CAMERA
from benchmarks.faults.mjpeg import MjpegCameras, to_jpegs
from edge.config import load_config
from edge.delivery import outbox
from edge.delivery.identity import FolderLock
from edge.errors import EdgewatchError
from edge.findings import Finding
from edge.ops.control import ask
from edge.service.drawn_zones import DrawnZones
from edge.service.sensors import Sensors
from edge.service.service import Service
from tests.support.bundles import blob_bundle
from tests.support.clips import blob_frames
from tests.support.common import edgewatch, wait_for
from tests.support.delivery import raise_fall, running
from tests.support.mosquitto import free_port


@contextmanager
def serving(config, reload=print):
    service = Service(config, reload)
    service.start()
    try:
        yield service
    finally:
        service.stop()


def leave_a_fall_unsent(state_dir):
    with running(state_dir, f"mqtt://127.0.0.1:{free_port()}") as box:
        raise_fall(box)
        box.report(CAMERA, Finding("presence", "start", 0))


def test_a_disk_that_is_missing_at_the_start_is_read_when_it_comes(tmp_path, broker, monkeypatch):
    monkeypatch.setattr(outbox, "DISK_RETRY_S", 0.02)
    leave_a_fall_unsent(tmp_path / "away" / "state")
    (tmp_path / "mount").symlink_to(tmp_path / "disk")
    config = load_config(Box(tmp_path, broker.url, state_dir="mount/state").config)
    heard, reloads = broker.subscribe(), []
    with serving(config, lambda: reloads.append(True)) as service:
        wait_for(lambda: heard.events(type="fault"))
        service.check()
        assert not reloads
        (tmp_path / "away").rename(tmp_path / "disk")
        wait_for(lambda: heard.events(type="fall", state="start"))
        wait_for(lambda: [each["type"] for each in service.health()["incidents"]] == ["fall"])
        service.check()
        service.check()
        assert reloads == [True]


@pytest.mark.parametrize("mounted", [False, True])
def test_a_disk_that_comes_while_the_models_load_is_read_too(tmp_path, monkeypatch, mounted):
    config = load_config(Box(tmp_path, f"mqtt://127.0.0.1:{free_port()}").config)
    (tmp_path / "disk").mkdir()
    DrawnZones(tmp_path / "disk").keep("a", {}, {})

    def load_sensors(*arguments):
        sensors = Sensors(*arguments)
        if mounted:
            (tmp_path / "disk").replace(config.state_dir)
        return sensors

    monkeypatch.setattr("edge.service.service.Sensors", load_sensors)
    reloads = []
    with serving(config, lambda: reloads.append(True)) as service:
        service.check()
        assert reloads == [True] * mounted


def test_a_reload_does_not_leave_a_fall_behind_in_the_old_folder(tmp_path, broker):
    leave_a_fall_unsent(tmp_path / "state")
    broker.subscribe()
    config = load_config(Box(tmp_path, broker.url).config)
    moved = config.model_copy(update={"state_dir": tmp_path / "other"})
    with serving(config) as service:
        with pytest.raises(EdgewatchError, match="state_dir has changed"):
            service.reconfigure(moved)
        (fall,) = service.health()["incidents"]
        service.command({"command": "resolve", "incident": fall["incident"]}, "test")
        wait_for(lambda: not service.health()["outbox"]["queued"])
        service.reconfigure(moved)


def test_nor_one_that_a_pause_holds_back(tmp_path, broker):
    config = load_config(Box(tmp_path, broker.url).config)
    with serving(config) as service:
        assert service.command({"command": "pause"}, "test")["ok"]
        service._report(CAMERA, Finding("fall", "start", time.monotonic(), "1", "critical"))
        assert service.health()["incidents"] == []
        with pytest.raises(EdgewatchError, match="an open fall"):
            service.reconfigure(config.model_copy(update={"state_dir": tmp_path / "other"}))


def test_a_bare_head_is_raised_anew_in_a_new_folder(tmp_path, broker):
    heard = broker.subscribe()
    model = blob_bundle(tmp_path / "bundle", classes=["head", "helmet"]).folder
    with MjpegCameras({"yard": to_jpegs(blob_frames(falls_at=99))}) as server:
        camera = {"source": server.url("yard"), "model": model, "rules": ["helmet"]}
        with Box(tmp_path, broker.url, cameras={"yard": camera}) as box:
            wait_for(lambda: heard.events(type="no_helmet"), 60)
            wait_for(lambda: not box.health()["outbox"]["queued"])
            box.configure(state_dir="other")
            box.process.send_signal(signal.SIGHUP)
            wait_for(lambda: len(heard.events(type="no_helmet", state="start")) == 2, 60)


def test_a_model_on_a_missing_disk_is_no_reason_never_to_try_again(tmp_path):
    (tmp_path / "mount").symlink_to(tmp_path / "disk")
    url, pir = f"mqtt://127.0.0.1:{free_port()}", {"port": "tty", "model": "ward"}
    box = Box(tmp_path, url, state_dir="mount/state", pir=pir)
    assert "is missing" in edgewatch("run", "--config", box.config, status=1).stderr
    (tmp_path / "disk").mkdir()
    assert "ward" in edgewatch("run", "--config", box.config, status=2).stderr


@pytest.mark.parametrize("successor", ["deleted", "empty", "used"])
def test_a_folder_that_is_replaced_while_in_use_loses_no_alarm(tmp_path, monkeypatch, successor):
    monkeypatch.setattr(outbox, "DISK_CHECK_S", 0.02)
    state, used = tmp_path / "state", successor == "used"
    for name in ("first", successor):
        (tmp_path / name).mkdir()
    if used:
        leave_a_fall_unsent(tmp_path / successor)
    state.symlink_to(tmp_path / "first")
    config = load_config(Box(tmp_path, f"mqtt://127.0.0.1:{free_port()}").config)
    reloads = []
    with serving(config, lambda: reloads.append(True)) as service:
        service.command({"command": "drill"}, "test")
        if successor == "deleted":
            state.unlink()
            shutil.rmtree(tmp_path / "first")
        else:  # in one step, as a mount is
            (tmp_path / "link").symlink_to(tmp_path / successor)
            (tmp_path / "link").rename(state)
        wait_for(lambda: len(service.health()["incidents"]) == 2 + used)
        wait_for(lambda: service.check() or (state / "control.sock").exists())
        assert "was replaced" in ask(state, {"command": "health"})["incidents"][-1]["reason"]
        assert reloads == [True] * used
        with pytest.raises(EdgewatchError, match="already running"):
            FolderLock(state)
        service.command({"command": "drill"}, "test")
    kept = outbox.Outbox(state, 100)
    kept.close(30)
    falls = [b for _, b in kept.after(0, 100) if b'"type":"fall","state":"start"' in b]
    assert len(falls) == 2 + used


def test_status_answers_once_a_failing_folder_is_emptied(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "DISK_RETRY_S", 1)
    box = Box(tmp_path, f"mqtt://127.0.0.1:{free_port()}")
    file, socket = box.state_dir / outbox.FILE_NAME, box.state_dir / "control.sock"
    with serving(load_config(box.config)) as service:
        with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            service.command({"command": "drill"}, "test")
            wait_for(lambda: service.health()["outbox"]["problem"])
            socket.unlink()
            file.unlink()
        wait_for(lambda: service.check() or socket.exists())
        wait_for(lambda: not box.health()["outbox"]["problem"])


def test_a_backup_copied_over_the_folder_is_no_fault_and_status_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "DISK_CHECK_S", 0.02)
    box, reloads = Box(tmp_path, f"mqtt://127.0.0.1:{free_port()}"), []
    file, socket = box.state_dir / outbox.FILE_NAME, box.state_dir / "control.sock"
    with serving(load_config(box.config), lambda: reloads.append(True)) as service:
        service.command({"command": "drill"}, "test")
        socket.unlink()
        # Like `cp -a`, this leaves the file its inode and its mtime.
        wait_for(lambda: shutil.copystat(file, file) or service.check() or socket.exists())
        health = box.health()
        assert (len(health["incidents"]), health["outbox"]["queued"], reloads) == (1, 1, [])
