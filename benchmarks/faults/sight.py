"""How soon is each kind of blindness noticed in each codec, and does a sound camera stay quiet?

python -m benchmarks.faults.sight VIDEO
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from benchmarks.faults.box import Box
from benchmarks.faults.broker import Mosquitto
from benchmarks.faults.cameras import (
    FPS,
    PIPELINE,
    RtspCameras,
    encode,
    join_frames,
    split_frames,
    starting_at,
)
from benchmarks.faults.mjpeg import MjpegCameras, to_jpegs
from benchmarks.processes import markdown_table
from edge.vision.sources import read_frames

SIZE = (640, 360)
CLIP_S, KEY_FRAME_S = 60, 2
SOUND_S, FAULTY_S, MENDED_S = 30, 40, 30
CONSTANT_RATE = "-b:v 300k -maxrate 300k -bufsize 300k"
# The codec, or None for MJPEG, and the `source` around the camera's URL.
COLUMNS = {
    "H.264": (264, "{}"),
    "H.265": (265, "{}"),
    "MJPEG": (None, "{}"),
    "H.264 in a pipeline": (264, PIPELINE),
}


class Case(NamedTuple):
    """A camera shows `before`, then `during` with each frame's bytes edited, and `before` again."""

    before: str
    during: str
    edit: Callable[[int, bytes], bytes] = lambda _, frame: frame


def _halved(_: int, frame: bytes) -> bytes:
    return frame[: len(frame) // 2]


def _key_frames_halved(number: int, frame: bytes) -> bytes:
    return frame if number % (KEY_FRAME_S * FPS) else _halved(number, frame)


def _with_junk(number: int, frame: bytes) -> bytes:
    junk = random.Random(number).choices(range(4, 255), k=len(frame) // 2)  # holds no marker
    return _halved(number, frame) + bytes(junk)


CASES = {
    "Sound, with people": Case("busy", "busy"),
    "Sound and still, under a clock": Case("still", "still"),
    "Every frame cut short": Case("busy", "busy", _halved),
    "One frame in 20 cut short: the key frame": Case("busy", "busy", _key_frames_halved),
    "Junk in every frame": Case("busy", "busy", _with_junk),
    "Frozen, and still being encoded": Case("still", "frozen"),
    "The same, under a running clock": Case("still", "frozen under a clock"),
    "Frozen, at a constant 300 kbit/s": Case("still, constant rate", "frozen, constant rate"),
    "Covered, under a running clock": Case("still", "covered"),
}


def scenes(video: Path) -> dict[str, Iterable[np.ndarray]]:
    frames = islice(read_frames(video), CLIP_S * FPS)
    busy = [cv2.resize(frame.image, SIZE) for frame in frames]
    frozen = [busy[0]] * (CLIP_S * FPS)
    return {
        "busy": islice(cycle(busy), len(frozen)),
        "still": _with_clock(_with_grain(frozen)),
        "frozen": frozen,
        "frozen under a clock": _with_clock(frozen),
        "still, constant rate": _with_grain(frozen),
        "frozen, constant rate": frozen,
        "covered": _with_clock(_with_grain(np.full_like(image, 12) for image in frozen)),
    }


def _with_grain(images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """A quiet sensor's: one grey level."""
    rng = np.random.default_rng(0)
    for image in images:
        yield cv2.convertScaleAbs(image + rng.standard_normal((*image.shape[:2], 1), np.float32))


def _with_clock(images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for number, image in enumerate(images):
        text = f"12:00:{number // FPS:02}"
        yield cv2.putText(image.copy(), text, (10, 24), cv2.FONT_HERSHEY_PLAIN, 1.5, (255,) * 3, 2)


def encoded(scene: str, images: Iterable[np.ndarray], h: int | None) -> list[bytes]:
    rate = CONSTANT_RATE if scene.endswith("constant rate") else "-crf 23"
    return split_frames(encode(images, rate, h, KEY_FRAME_S)) if h else to_jpegs(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="from a fixed camera")
    video = parser.parse_args().video
    columns = [run_cases(video, *column) for column in COLUMNS.values()]
    print(markdown_table(["Camera", *COLUMNS], list(zip(CASES, *columns, strict=True))))


def run_cases(video: Path, h: int | None, source: str) -> list[str]:
    """All at once, each on a camera of its own."""
    frames = {name: encoded(name, images, h) for name, images in scenes(video).items()}
    to_clip: Callable[[list[bytes]], Any] = (lambda each: join_frames(each, h)) if h else list
    cases = {f"camera{number}": case for number, case in enumerate(CASES.values())}
    sound = {name: to_clip(frames[case.before]) for name, case in cases.items()}
    faulty = {
        name: to_clip([case.edit(*each) for each in enumerate(frames[case.during])])
        for name, case in cases.items()
    }
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        broker = cleanup.enter_context(Mosquitto(folder))
        server: RtspCameras | MjpegCameras = (
            RtspCameras(folder, sound) if h else MjpegCameras(sound)
        )
        cleanup.enter_context(server)
        heard = broker.subscribe()
        cameras = {name: {"source": source.format(server.url(name))} for name in cases}
        cleanup.enter_context(Box(folder, broker.url, cameras=cameras))
        began = time.monotonic() + SOUND_S
        for clips, seconds in ((sound, SOUND_S), (faulty, FAULTY_S), (sound, MENDED_S)):
            for name, clip in clips.items():
                # From its start, so that the encoder settles once, as it does after a real freeze.
                turned: Any = starting_at(clip, time.monotonic() + 2 / FPS) if h else clip
                server.show(name, turned)
            time.sleep(seconds)
    return [describe(heard.timed_events(type="fault", source=name), began) for name in cases]


def describe(faults: list[tuple[float, dict]], began: float) -> str:
    starts = [(at - began, event) for at, event in faults if event["state"] == "start"]
    words = [f"`{event['detail']['problem']}` at {after:.1f} s" for after, event in starts]
    if faults and faults[-1][1]["state"] != "end":
        words.append("never ended")
    return ", ".join(words) or "no fault"


if __name__ == "__main__":
    main()
