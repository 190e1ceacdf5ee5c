"""Overload, stuck workers and back ends that break while running."""

import queue
import signal
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from benchmarks.faults.box import Box
from edge.config import EvidenceSettings, load_config
from edge.delivery.service import Delivery
from edge.errors import EdgewatchError, InputError
from edge.ops.heartbeat import Heartbeat
from edge.rules.zones import Zone
from edge.service import camera as camera_module
from edge.service import daemon, scheduler
from edge.service.drawn_zones import DrawnZones
from edge.service.evidence import Recorder
from edge.service.service import Service
from edge.vision.detector import Detector
from edge.vision.frame import Frame
from tests.support.bundles import blob_bundle
from tests.support.clips import ROOM, blob_frames, write_video
from tests.support.common import wait_for


def test_overload_serves_the_newest_frames_a_suspected_fall_most_and_everyone_some(monkeypatch):
    turns = []
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda: len(turns)))
    shared = scheduler.Scheduler(workers=1)

    class Job:
        def __init__(self, urgent):
            self.urgent = urgent

        def process(self, frame):
            turns.append((self, frame))
            shared.offer(self, "stale")
            shared.offer(self, "newest")

    jobs = [Job(urgent=number == 0) for number in range(6)]
    for job in jobs:
        shared.offer(job, "newest")
    shared.start()
    wait_for(lambda: len(turns) > 600)
    shared.stop()
    assert {frame for _, frame in turns} == {"newest"}
    urgent, *calm = map(Counter(job for job, _ in turns[:600]).get, jobs)
    assert urgent > 2 * max(calm)
    assert min(calm) > 50 and max(calm) < 1.2 * min(calm)


@pytest.fixture
def service(tmp_path, broker):
    video = write_video(tmp_path / "fall.mp4", blob_frames(falls_at=6, seconds=40))
    camera = {"source": video, "model": blob_bundle(tmp_path / "bundle").folder}
    running = Service(load_config(Box(tmp_path, broker.url, cameras={"a": camera}).config), print)
    running.start()
    yield running
    running.stop()


def test_stuck_inference_raises_a_fault_and_starves_the_watchdog(service, broker, monkeypatch):
    heard, sent, signals, freed = broker.subscribe(), [], queue.SimpleQueue(), threading.Event()
    monkeypatch.setattr(daemon, "notify", lambda *lines: sent.append(lines))
    supervisor = threading.Thread(target=daemon._supervise, args=[service, signals])
    supervisor.start()
    try:
        wait_for(lambda: service.health()["cameras"]["a"]["frames"] and sent)
        assert sent[-1][0] == "WATCHDOG=1"
        (worker,) = [h for h in service._sensors.heartbeats if h.name.startswith("inference")]
        monkeypatch.setattr(worker, "_limit_s", 3)
        monkeypatch.setattr(camera_module, "BLIND_AFTER_S", 1)
        detect = Detector.detect
        monkeypatch.setattr(Detector, "detect", lambda *given: freed.wait() and detect(*given))
        wait_for(lambda: sent[-1][0].startswith("STATUS=STALLED: inference 1"))
        assert len(sent[-1]) == 1
        assert not service.health()["ok"]
        wait_for(lambda: any("not being examined" in e["reason"] for e in heard.events()))
    finally:
        freed.set()
        signals.put(signal.SIGTERM)
        supervisor.join()


def test_a_stuck_pir_reader_raises_a_fault(tmp_path, broker, monkeypatch):
    box = Box(tmp_path, broker.url, pir={"port": tmp_path / "serial"})
    running = Service(load_config(box.config), print)
    running.start()
    try:
        monkeypatch.setattr(running._sensors.pir.heartbeat, "_limit_s", -1)
        wait_for(lambda: running.check() or "not being read" in str(running.health()["incidents"]))
        assert running.health()["stalled"]
    finally:
        running.stop()


def test_a_back_end_that_breaks_is_replaced_and_says_why(service, broker):
    heard = broker.subscribe()
    (model,) = service._sensors._models.values()
    wait_for(lambda: model.detector).close()
    wait_for(lambda: service.check() or heard.events(type="fault"))
    assert "failed while running" in heard.events(type="fault")[0]["reason"]
    frames = service.health()["cameras"]["a"]["frames"]
    wait_for(lambda: service.health()["cameras"]["a"]["frames"] > frames)


def test_a_camera_that_sends_a_picture_now_and_then_is_a_fault(tmp_path, broker, monkeypatch):
    monkeypatch.setattr(camera_module, "_SLOW_FOR_S", 1)
    source = "gst:videotestsrc is-live=true ! video/x-raw,width=160,height=120,framerate=1/1"
    camera = {"source": source, "model": blob_bundle(tmp_path / "bundle").folder}
    running = Service(load_config(Box(tmp_path, broker.url, cameras={"a": camera}).config), print)
    running.start()
    try:
        wait_for(lambda: running.check() or "FPS" in str(running.health()["incidents"]))
        assert running.health()["cameras"]["a"]["state"] == "fault"
    finally:
        running.stop()


def test_a_reload_without_a_broker_keeps_pauses_and_survives_a_locked_folder(
    service, broker, tmp_path
):
    broker.stop()
    wait_for(lambda: not service.health()["mqtt"]["connected"])
    assert service.command({"command": "pause"}, "local")["ok"]
    config = load_config(tmp_path / "edgewatch.toml")
    service.reconfigure(config)
    assert service.health()["pauses"]

    elsewhere = config.model_copy(update={"state_dir": tmp_path / "taken"})
    other = Service(elsewhere, print)
    with pytest.raises(EdgewatchError):
        service.reconfigure(elsewhere)
    other.stop()
    broker.start()
    wait_for(lambda: service.health()["mqtt"]["connected"])


def test_a_service_that_nobody_checks_is_not_healthy(tmp_path, broker):
    unchecked = Service(load_config(Box(tmp_path, broker.url).config), print)
    unchecked._checked._last -= 3600
    assert "supervisor" in unchecked.health()["stalled"]
    unchecked.check()
    assert "supervisor" not in unchecked.health()["stalled"]
    unchecked.stop()


def test_a_heartbeat_is_armed_from_the_start():
    assert Heartbeat("never started", limit_s=-1).stalled


BED = {"bed": Zone(kind="rest", points=[(0, 0), (1, 0), (1, 1)])}
DOOR = {"door": Zone(kind="ignore", points=[(0, 0), (0.2, 0), (0.2, 1)])}


def test_drawn_zones_last_until_the_configured_ones_are_edited(tmp_path):
    DrawnZones(tmp_path).keep("a", {}, BED)
    assert DrawnZones(tmp_path).of("a", {}) == BED
    assert DrawnZones(tmp_path).of("a", DOOR) == DOOR


def test_zones_in_format_1_open(tmp_path):
    (tmp_path / "zones.json").write_text(
        '{"format": 1, "cameras": {"a": {"replaces": {}, "zones":'
        ' {"bed": {"kind": "rest", "points": [[0, 0], [1, 0], [1, 1]]}}}}}'
    )
    assert DrawnZones(tmp_path).of("a", {}) == BED


def test_unreadable_zones_are_named_and_never_overwritten(tmp_path):
    (tmp_path / "zones.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer edgewatch"):
        DrawnZones(tmp_path).keep("a", {}, BED)
    assert (tmp_path / "zones.json").read_text() == '{"format": 2}'


def test_zones_damaged_while_in_use_are_saved_again_once_the_file_is_deleted(tmp_path):
    drawn = DrawnZones(tmp_path)
    drawn.keep("a", {}, BED)
    (tmp_path / "zones.json").write_text("{")
    with pytest.raises(InputError, match=r"delete it, then save again"):  # a reload would drop them
        drawn.keep("b", {}, DOOR)
    (tmp_path / "zones.json").unlink()
    drawn.keep("b", {}, DOOR)
    assert [DrawnZones(tmp_path).of(camera, {}) for camera in "ab"] == [BED, DOOR]


def test_evidence_stays_under_its_cap_and_keeps_the_newest(tmp_path):
    recorder = Recorder(EvidenceSettings(snapshots=True, max_mb=0.03), tmp_path)
    recorder.see("a", Frame(ROOM, 0, 0), None)
    recorder.start()
    for number in range(8):
        alarm = {"type": "fall", "state": "start", "severity": "critical", "source": "a"}
        recorder.on_event(alarm | {"incident": str(number)})
        wait_for((tmp_path / f"{number}.jpg").exists)
    recorder.stop()
    wait_for(lambda: not (tmp_path / "2.jpg").exists())
    assert 0 < len(list(tmp_path.iterdir())) < 6


def test_a_box_answers_status_before_it_says_online(tmp_path, broker, monkeypatch):
    box, connect, answers = Box(tmp_path, broker.url), Delivery.start, []

    def ask_and_connect(delivery):
        answers.append(box.health())
        connect(delivery)

    monkeypatch.setattr(Delivery, "start", ask_and_connect)
    service = Service(load_config(box.config), print)
    try:
        service.start()
        box.configure(device="renamed")
        service.reconfigure(load_config(box.config))
    finally:
        service.stop()
    assert [answer["mqtt"]["connected"] for answer in answers] == [False, False]
