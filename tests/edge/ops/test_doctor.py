"""`edgewatch doctor` against a real broker, video, pseudo-terminal and service."""

import os
import pwd
import socket
from collections import namedtuple

import numpy as np
import pytest

from benchmarks.faults.box import Box
from edge.cli import main
from edge.inference import tuning
from edge.ops import devices
from edge.ops.doctor import broker as broker_checks
from edge.ops.doctor import models, pir, software, system
from edge.ops.status_text import describe_box
from edge.pir.simulator.radio import SimulatedPort
from edge.vision.frame import Frame
from tests.support.bundles import blob_bundle
from tests.support.certificates import self_signed
from tests.support.clips import blob_frames, write_video
from tests.support.common import json_lines, wait_for
from tests.support.mosquitto import Mosquitto
from tests.support.pir import simulated_empty_room


@pytest.fixture(autouse=True)
def briskly(monkeypatch):
    monkeypatch.setattr(tuning, "run_child", lambda *_: "{}")
    monkeypatch.setattr(models, "TIMED_S", 0.1)
    monkeypatch.setattr(models, "LEAST_FPS", 0)  # a loaded test machine is no fault
    monkeypatch.setattr(pir, "LISTEN_S", 0.2)


@pytest.fixture
def box(tmp_path, broker):
    return Box(tmp_path, broker.url, inference={"backend": "onnxruntime"})


@pytest.fixture
def doctor(box, capsys):
    def run(*words, status=0):
        exit_status = main(["doctor", "--json", "--config", str(box.config), *words])
        results = json_lines(capsys.readouterr().out)
        assert exit_status == status, results
        assert all(result["fix"] for result in results if result["status"] != "ok")
        assert not any("broke off" in result["message"] for result in results), results
        return results

    return run


def said(results, status, check=None):
    chosen = [r for r in results if r["status"] == status and check in (None, r["check"])]
    return "\n".join(f"{result['message']} -> {result['fix']}" for result in chosen)


def camera(tmp_path, frames=None, classes=("person",)):
    write_video(tmp_path / "clip.mp4", frames or blob_frames(seconds=0.5))
    model = blob_bundle(tmp_path / "blob", classes).folder
    return {"bed": {"source": "clip.mp4", "model": model, "rules": ["fall"]}}


def test_a_sound_box_passes_and_sends_no_alarm(box, doctor, broker, tmp_path):
    heard = broker.subscribe()
    with SimulatedPort() as port:
        box.configure(cameras=camera(tmp_path), pir={"port": port.path, "silence_s": 60})
        port.play_in_background(simulated_empty_room(120))
        results = doctor()
    assert "320x240" in said(results, "ok", "camera")
    assert "no rest zone" in said(results, "warn", "camera")
    assert "2 sensors" in said(results, "ok", "pir")
    assert "self-test pass" in said(results, "ok", "model")
    assert "round trip" in said(results, "ok", "broker")
    assert "nothing is watched" in said(results, "warn", "service")
    checked = {result["check"] for result in results}
    assert {"software", "devices", "config", "permissions", "clock", "disk"} <= checked
    assert not heard.events() and not heard.texts("status")


def test_every_fault_is_reported_in_one_run(box, doctor, broker, tmp_path):
    broker.stop()
    cameras = camera(tmp_path, [np.full((240, 320, 3), 9, np.uint8)] * 3, classes=["cone"])
    cameras["hall"] = {"source": "absent.mp4", "model": "absent", "rules": ["fall"]}
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        web = {"port": squatter.getsockname()[1]}
        box.configure(cameras=cameras, pir={"port": "unplugged"}, web=web)
        results = doctor(status=1)
    assert "shows nothing -> Uncover" in said(results, "fail", "camera")
    assert "absent.mp4 does not exist" in said(results, "fail", "camera")
    assert "Plug the coordinator in" in said(results, "fail", "pir")
    assert "cone" in said(results, "fail", "model")
    assert "no bundle at absent" in said(results, "fail", "model")
    assert "Start the broker" in said(results, "fail", "broker")
    assert "page cannot listen" in said(results, "warn", "service")


@pytest.mark.parametrize(("fps", "status"), [(10, "ok"), (1, "warn")])
def test_a_streams_opening_burst_is_not_its_rate(box, doctor, monkeypatch, fps, status):
    image = next(blob_frames())
    times = [*np.arange(25) / 100, *(0.25 + np.arange(1, 99) / fps)]
    frames = (Frame(image, time, index) for index, time in enumerate(times))
    monkeypatch.setattr("edge.ops.doctor.cameras.newest_frames", lambda *_: frames)
    box.configure(cameras={"bed": {"source": "gst:videotestsrc"}})
    assert f"320x240 at {fps} FPS" in said(doctor("--only", "camera"), status)


def test_a_bad_configuration_is_status_2_and_devices_are_still_listed(box, doctor):
    box.configure(devise="x")
    results = doctor(status=2)
    assert "devise" in said(results, "fail", "config")
    assert said(results, "ok", "devices")


def test_the_wrong_protocol_is_named(box, doctor):
    with SimulatedPort() as port:
        box.configure(pir={"port": port.path, "protocol": "xbee", "silence_s": 3})
        port.play_in_background(simulated_empty_room(60))
        assert "Set `protocol` and `baud`" in said(doctor("--only", "pir", status=1), "fail")


def test_an_unwired_sensor_is_found_before_the_service_ever_runs(box, doctor, monkeypatch):
    monkeypatch.undo()
    counts = simulated_empty_room(60)
    counts[1] = 0
    with SimulatedPort() as port:
        box.configure(pir={"port": port.path})
        port.play_in_background(counts)
        assert "sensor 2" in said(doctor("--only", "pir", status=1), "fail")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_wrong_login_and_a_denying_acl(box, doctor, tmp_path, monkeypatch, protocol):
    monkeypatch.setattr(broker_checks, "PATIENCE_S", 0.5)
    with Mosquitto(tmp_path, {"box": "right"}, acl="user box\ntopic read #\n") as strict:
        for password, fix in (("s3cret", "Correct `username`"), ("right", "edgewatch/box/#")):
            url = strict.url.replace("//", f"//box:{password}@")
            box.configure(mqtt={"url": url, "protocol": protocol})
            failure = said(doctor("--only", "broker", status=1), "fail")
            assert fix in failure and "s3cret" not in failure


def test_tls_needs_the_brokers_authority(box, doctor, tmp_path):
    cert, key = self_signed(tmp_path)
    with Mosquitto(tmp_path, extra=f"certfile {cert}\nkeyfile {key}") as secure:
        url = secure.url.replace("mqtt:", "mqtts:")
        box.configure(mqtt={"url": url})
        assert "Set `ca_file`" in said(doctor("--only", "broker", status=1), "fail")
        box.configure(mqtt={"url": url, "ca_file": cert})
        assert ", TLS," in said(doctor("--only", "broker"), "ok")


def test_a_drill_without_the_service_is_marked_and_ends(doctor, broker):
    heard = broker.subscribe()
    doctor("--only", "config", "--drill")
    wait_for(lambda: heard.events(state="end"))
    assert [(e["type"], e["state"], e["drill"]) for e in heard.events()] == [
        ("fall", "start", True),
        ("fall", "end", True),
    ]


def test_a_running_service_is_asked_and_left_undisturbed(box, doctor, broker, monkeypatch):
    monkeypatch.setattr(broker_checks, "PATIENCE_S", 30)
    heard = broker.subscribe()
    box.state_dir.mkdir()
    (box.state_dir / "outbox.sqlite").write_bytes(b"noise" * 999)
    with SimulatedPort() as port:
        box.configure(pir={"port": port.path})
        port.play_in_background(simulated_empty_room(120))
        with box:
            wait_for(lambda: heard.texts("status") and box.health()["pir"]["state"] == "ok", 60)
            wait_for(lambda: box.health()["incidents"])
            results = doctor("--only", "pir", "broker", "service", "--drill", status=1)
            assert "damaged-1" in said(results, "fail", "service")
            assert "2 sensors" in said(results, "ok", "pir")
            assert [each["drill"] for each in box.health()["incidents"]] == [True, False]
            shown = describe_box(box.health() | {"board": {"throttled": ["under-voltage"]}})
            assert "Hz, no movement" in shown and "under-voltage" in shown
            assert heard.texts("status") == ["online"]


def test_a_full_disk(doctor, monkeypatch):
    monkeypatch.setattr(system.shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(2e7))
    assert "20 MB free" in said(doctor("--only", "disk", status=1), "fail")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can ask as another user")
def test_permissions_are_those_of_the_service_and_not_of_root(tmp_path):
    nobody = pwd.getpwnam("nobody")
    assert system.may(None, tmp_path, "rwx")
    assert not system.may(nobody, tmp_path, "rwx")
    assert system.may(nobody, tmp_path.parents[-1], "rx")


@pytest.mark.parametrize(("fps", "status"), [(30, "ok"), (3, "warn"), (-1, "fail")])
def test_speed_is_judged_by_what_a_fall_needs(fps, status):
    assert models.judge_speed(fps).status == status


def test_on_a_jetson_pips_opencv_and_numpy_2_are_failures(monkeypatch):
    monkeypatch.setattr(software, "is_jetson", lambda: True)
    monkeypatch.setattr(software, "JETSON_FIXES", {"absent_tensorrt": "install it"})
    monkeypatch.setattr(np, "__version__", "2.0.0")
    failures = [result.message for result in software.check_software() if result.status == "fail"]
    assert "pip's OpenCV hides JetPack's" in failures
    assert "JetPack's modules are built for numpy 1" in failures
    assert any("absent_tensorrt cannot be imported" in failure for failure in failures)


def fake_video_node(root, node, name, bus="platform", index=0):
    folder = root / "sys/class/video4linux" / node
    (folder / "device").mkdir(parents=True)
    (folder / "device/subsystem").symlink_to(root / "sys/bus" / bus)
    (folder / "name").write_text(f"{name}\n")
    (folder / "index").write_text(f"{index}\n")


def link(root, name, node):
    (root / "dev" / name).parent.mkdir(parents=True, exist_ok=True)
    (root / "dev" / node).touch()
    (root / "dev" / name).symlink_to(f"../../{node}")


def test_a_pi_lists_its_cameras_and_not_its_codecs(tmp_path):
    fake_video_node(tmp_path, "video0", "HD Webcam", "usb")
    fake_video_node(tmp_path, "video1", "HD Webcam", "usb", index=1)
    fake_video_node(tmp_path, "video10", "bcm2835-codec-decode")
    fake_video_node(tmp_path, "v4l-subdev0", "imx708 10-001a", "i2c")
    link(tmp_path, "v4l/by-id/usb-Webcam-video-index0", "video0")
    assert set(devices.find_cameras(tmp_path)) == {
        "libcamera:",
        "/dev/v4l/by-id/usb-Webcam-video-index0",
    }


def test_a_jetson_lists_its_csi_camera_and_ports_that_lack_an_id(tmp_path):
    fake_video_node(tmp_path, "video0", "vi-output, imx219 9-0010")
    fake_video_node(tmp_path, "v4l-subdev1", "imx219 9-0010", "i2c")
    link(tmp_path, "serial/by-id/usb-FTDI", "ttyUSB0")
    link(tmp_path, "serial/by-path/usb-1", "ttyUSB0")
    link(tmp_path, "serial/by-path/usb-2", "ttyUSB1")
    (tmp_path / "dev/ttyTHS1").touch()
    assert list(devices.find_cameras(tmp_path)) == ["csi:0"]
    assert devices.find_serial_ports(tmp_path) == [
        "/dev/serial/by-id/usb-FTDI",
        "/dev/serial/by-path/usb-2",
        "/dev/ttyTHS1",
    ]
