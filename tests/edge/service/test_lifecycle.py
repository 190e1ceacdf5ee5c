"""The service as systemd and an installer meet it."""

import signal
import time

import cv2
import numpy as np
import psutil
import pytest

from benchmarks.faults.box import Box
from benchmarks.faults.cameras import FPS, RtspCameras, encode, with_noise
from edge.ops.control import ask
from edge.vision.sources import read_frames
from tests.support.bundles import blob_bundle
from tests.support.clips import ROOM, blob_frames, write_video
from tests.support.common import edgewatch, wait_for


@pytest.fixture
def camera(tmp_path):
    video = write_video(tmp_path / "скринька #1.mp4", blob_frames(seconds=15))
    return {"source": video, "model": blob_bundle(tmp_path / "bundle").folder}


def test_failing_sources_leave_the_others_working_and_sigterm_is_clean(tmp_path, broker, camera):
    heard = broker.subscribe()
    cameras = {"good": camera, "absent": camera | {"source": "/dev/video63"}}
    with Box(tmp_path, broker.url, cameras=cameras, pir={"port": tmp_path / "unplugged"}) as box:
        wait_for(lambda: heard.events(type="fall", source="good", state="start"))
        wait_for(lambda: {e["source"] for e in heard.events(type="fault")} >= {"absent", "pir"})
        assert "/dev/video63 does not exist" in heard.events(source="absent")[0]["reason"]
        assert box.notified[0] == "READY=1"
        assert "WATCHDOG=1" in box.notified
        box.process.terminate()
        assert box.process.wait(30) == 0
        wait_for(lambda: heard.texts("status") == ["online", "offline"])
        wait_for(lambda: box.notified[-1] == "STOPPING=1")
    assert not (box.state_dir / "evidence").exists()
    assert "Traceback" not in box.log.read_text()


def test_a_fall_outlives_a_kill_and_ends_when_the_person_gets_up(tmp_path, broker, camera):
    heard = broker.subscribe()
    with Box(tmp_path, broker.url, cameras={"room": camera}) as box:
        wait_for(lambda: heard.events(type="fall"))
    write_video(camera["source"], blob_frames(falls_at=-1, rises_at=4, seconds=12))
    with box:
        wait_for(lambda: heard.events(type="fall", state="end"))
    falls = heard.events(type="fall")
    assert [event["cause"] for event in falls] == ["detected", "resumed", "cleared"]
    assert len({event["incident"] for event in falls}) == 1


def test_reload_applies_a_good_file_and_survives_a_bad_one(tmp_path, broker, camera):
    heard = broker.subscribe()
    with Box(tmp_path, broker.url, cameras={"old": camera | {"source": "absent.mp4"}}) as box:
        wait_for(lambda: heard.events(type="fault", source="old"))
        for mistake, named in (({"sorce": 1}, "sorce"), ({"model": "nowhere"}, "nowhere")):
            box.configure(cameras={"new": camera | mistake})
            box.process.send_signal(signal.SIGHUP)
            wait_for(lambda named=named: named in (box.health()["reload_problem"] or ""))
            assert list(box.health()["cameras"]) == ["old"]

        box.configure(cameras={"new": camera})
        assert ask(box.state_dir, {"command": "reload"}) == {"ok": True}
        wait_for(lambda: heard.events(type="fall", source="new"))
        assert heard.events(type="fault", source="old", state="end")
        assert heard.texts("status") == ["online"]
        assert box.log.read_text().count(" runs on ") == 1  # the model was kept, not loaded again

        box.configure(device="renamed")
        box.process.send_signal(signal.SIGHUP)
        wait_for(lambda: heard.events(type="fall", device="renamed", cause="resumed"))


def test_a_reload_reconnects_only_the_cameras_whose_source_changed(tmp_path, broker, camera):
    with RtspCameras(tmp_path, dict.fromkeys("abc", encode(with_noise(ROOM)))) as server:
        a, b, c = (camera | {"source": server.url(name)} for name in "abc")
        with Box(tmp_path, broker.url, cameras={"kept": a, "moved": b}) as box:

            def decoders_once_seeing(width):
                def seeing():
                    kept, moved = box.health()["cameras"].values()
                    return kept["width"] == width and kept["state"] == moved["state"] == "ok"

                wait_for(seeing, 60)
                children = psutil.Process(box.process.pid).children()
                return {each for each in children if "capture_process" in "".join(each.cmdline())}

            wait_for(lambda: "READY=1" in box.notified)
            before = decoders_once_seeing(ROOM.shape[1])
            box.configure(cameras={"kept": a | {"rotate": 90}, "moved": c})
            box.process.send_signal(signal.SIGHUP)
            after = decoders_once_seeing(ROOM.shape[0])
    assert (len(before), len(after), len(before & after)) == (2, 2, 1)


def test_a_fall_is_raised_and_ended_once_under_constant_reloads(tmp_path, broker, camera):
    heard = broker.subscribe()
    clip = encode(blob_frames(falls_at=3, rises_at=8, seconds=14, fps=FPS))
    with RtspCameras(tmp_path, {"hall": clip}) as server:
        cameras = {"hall": camera | {"source": server.url("hall")}}
        with Box(tmp_path, broker.url, cameras=cameras) as box:

            def ended_after_a_reload():
                box.process.send_signal(signal.SIGHUP)
                time.sleep(0.4)
                return heard.events(type="fall", state="end")

            wait_for(lambda: "READY=1" in box.notified)
            wait_for(ended_after_a_reload, 90)
    start, end = heard.events(type="fall")[:2]
    assert (start["cause"], end["cause"]) == ("detected", "cleared")
    assert start["incident"] == end["incident"]


def test_a_model_that_cannot_serve_stops_the_start(tmp_path, broker, camera):
    wrong = camera | {"model": blob_bundle(tmp_path / "cones", classes=["cone"]).folder}
    box = Box(tmp_path, broker.url, cameras={"yard": wrong})
    message = edgewatch("run", "--config", box.config, status=2).stderr
    assert f"{box.config}: cameras.yard.model" in message
    assert not box.state_dir.exists()


def test_one_damaged_model_is_a_fault_and_the_other_cameras_start(tmp_path, broker, camera):
    damaged = blob_bundle(tmp_path / "damaged").folder
    next(damaged.glob("*.onnx")).write_bytes(b"")
    blind = {"blind": camera | {"model": damaged}}
    edgewatch("run", "--config", Box(tmp_path, broker.url, cameras=blind).config, status=2)
    heard = broker.subscribe()
    with Box(tmp_path, broker.url, cameras=blind | {"good": camera}):
        wait_for(lambda: heard.events(type="fall", source="good"))
    (fault,) = heard.events(type="fault", source="blind", severity="critical")
    assert "cameras.blind.model" in fault["reason"]


def test_evidence_is_kept_on_request_and_blurred(tmp_path, broker, camera):
    heard = broker.subscribe()
    evidence = {"snapshots": True, "clips": True, "blur_people": True, "after_s": 1}
    with Box(tmp_path, broker.url, cameras={"../room": camera}, evidence=evidence) as box:
        incident = wait_for(lambda: heard.events(type="fall"))[0]["incident"]
        clip = box.state_dir / "evidence" / f"{incident}.mp4"
        wait_for(lambda: clip.exists() and b"moov" in clip.read_bytes())
    assert len(list(read_frames(clip))) > 10
    snapshot = cv2.imread(str(clip.with_suffix(".jpg")), cv2.IMREAD_GRAYSCALE)
    assert snapshot.max() > 180
    assert np.abs(np.diff(snapshot.astype(int))).max() < 50
