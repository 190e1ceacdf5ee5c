"""From a checkpoint, a video and a serial port to what `mosquitto_sub` prints."""

import subprocess
import time

from benchmarks.faults.box import Box
from edge.pir.simulator.radio import SimulatedPort
from edge.replay import with_hold
from edge.vision.sources import read_frames
from tests.support.bundles import blob_bundle
from tests.support.clips import blob_frames, write_video
from tests.support.common import edgewatch, json_lines, shared_data, wait_for
from tests.support.pir import real_recording, simulated_walk


def starts_heard(folder, broker, model, video, counts):
    heard = folder / "heard"
    listen = f"mosquitto_sub -h 127.0.0.1 -p {broker.port} -q 1 -t edgewatch/box/events".split()
    camera = {"source": video, "model": model, "rules": ["fall"]}

    def starts():
        events = {e["id"]: e for e in json_lines(heard.read_text().rpartition("\n")[0])}
        # The recording runs out, and its silence is rightly a fault.
        return sorted(
            event["type"]
            for event in events.values()
            if event["state"] == "start" and event["type"] in ("fall", "presence")
        )

    with heard.open("w") as output, SimulatedPort() as port:
        subscriber = subprocess.Popen(listen, stdout=output)
        try:
            with Box(folder, broker.url, cameras={"room": camera}, pir={"port": port.path}) as box:
                wait_for(lambda: "READY=1" in box.notified)
                port.play(counts)
                wait_for(lambda: box.health()["cameras"]["room"]["state"] == "ended")
                wait_for(lambda: box.health()["outbox"]["queued"] == 0 and len(starts()) >= 2)
                time.sleep(0.5)  # a second start would be on its way by now
                assert box.process.poll() is None
        finally:
            subscriber.kill()
            subscriber.wait()
    return starts()


def test_a_real_fall_and_a_real_walk_reach_mosquitto(tmp_path, broker):
    calibration = tmp_path / "calibration"
    calibration.mkdir()
    for image in sorted(shared_data("coco_val500/images/calib").iterdir())[:24]:
        (calibration / image.name).symlink_to(image)
    checkpoint, bundle = shared_data("weights/yolov5n.pt"), tmp_path / "bundle"
    edgewatch("export", checkpoint, "--out", bundle, "--imgsz", "384x640", "--calib", calibration)
    frames = with_hold(read_frames(shared_data("urfd/fall/fall-01-cam0.mp4")), 3)
    video = write_video(tmp_path / "fall.mp4", (frame.image for frame in frames), fps=30)

    assert starts_heard(tmp_path, broker, bundle, video, real_recording()) == ["fall", "presence"]


def test_a_drawn_fall_and_a_simulated_walk_reach_mosquitto(tmp_path, broker):
    bundle = blob_bundle(tmp_path / "bundle").folder
    video = write_video(tmp_path / "fall.mp4", blob_frames(seconds=10))

    assert starts_heard(tmp_path, broker, bundle, video, simulated_walk(6)) == ["fall", "presence"]
