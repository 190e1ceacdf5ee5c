"""Real RTSP cameras on loopback, and the clips that make them healthy or faulty."""

import signal
import subprocess
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from benchmarks.faults.broker import HOST, free_port
from edge.demo.scene import draw_room

FPS = 10
USER, PASSWORD = "admin", "p@ss#w/rd"
PIPELINE = (
    "gst:rtspsrc location={} protocols=tcp latency=0 ! rtph264depay ! h264parse ! openh264dec"
)
_DELIMITERS = {264: b"\0\0\0\1\x09", 265: b"\0\0\0\1\x46"}  # one stands before each frame


def encode(
    images: Iterable[np.ndarray], rate: str = "-crf 23", h: int = 264, key_s: int = 1
) -> bytes:
    """H.264 or H.265 as a camera makes it, with a key frame every `key_s` seconds."""
    rest = iter(images)
    first = next(rest)
    command = (
        f"ffmpeg -v error -f rawvideo -pix_fmt bgr24 -s {first.shape[1]}x{first.shape[0]} -r {FPS} "
        f"-i - -c:v libx{h} -preset veryfast -bf 0 {rate} -pix_fmt yuv420p "
        f"-x{h}-params aud=1:repeat-headers=1:keyint={key_s * FPS}:scenecut=0"
        + (" -f h264 -" if h == 264 else ":open-gop=0:bframes=0:wpp=0:log-level=error -f hevc -")
    )
    raw = b"".join(image.tobytes() for image in chain([first], rest))
    return subprocess.run(command.split(), input=raw, stdout=subprocess.PIPE, check=True).stdout


def with_noise(image: np.ndarray, seconds: int = 3) -> list[np.ndarray]:
    """A still scene as a sensor sees it."""
    rng = np.random.default_rng(0)
    grains = (rng.integers(0, 6, image.shape, np.uint8) for _ in range(seconds * FPS))
    return [cv2.add(image, grain) for grain in grains]


def faulty_clips() -> dict[str, bytes]:
    """An empty room, and each way in which a camera that still sends can fail to show it."""
    room = cv2.resize(draw_room(), (320, 180)) // 4 * 3
    healthy = encode(with_noise(room))
    return {
        "healthy": healthy,
        "frozen": join_frames(split_frames(healthy)[:1]),
        "covered": encode(with_noise(np.full_like(room, 12))),
        "damaged": cut_short(encode(with_noise(room), "-crf 12"), lambda number: number % 3 == 2),
        "resized": encode(with_noise(cv2.resize(room, (256, 192)))),
    }


def cut_short(clip: bytes, chosen: Callable[[int], bool]) -> bytes:
    """Loses the second half of the chosen frames, as a bad link or a full buffer does."""
    frames = enumerate(split_frames(clip))
    return join_frames([f[: len(f) // 2] if chosen(n) else f for n, f in frames], _codec(clip))


def starting_at(clip: bytes, when: float) -> bytes:
    """Turned so that the server's endless loop sends its first frame at `when`."""
    frames = split_frames(clip)
    first = int(when * FPS) % len(frames)
    return join_frames(frames[-first:] + frames[:-first], _codec(clip))


def split_frames(clip: bytes) -> list[bytes]:
    return clip.split(_DELIMITERS[_codec(clip)])[1:]


def join_frames(frames: Iterable[bytes], h: int = 264) -> bytes:
    return b"".join(_DELIMITERS[h] + frame for frame in frames)


def _codec(clip: bytes) -> int:
    return 264 if clip.startswith(_DELIMITERS[264]) else 265


class RtspCameras:
    """`with RtspCameras(folder, clips):` serves each clip under its name, behind a login."""

    def __init__(self, folder: Path, clips: Mapping[str, bytes]) -> None:
        self._port = free_port()
        self._folder = folder / f"rtsp-{self._port}"
        self._folder.mkdir(parents=True)
        self._process: subprocess.Popen[bytes] | None = None
        for name, clip in clips.items():
            self.show(name, clip)

    def __enter__(self) -> "RtspCameras":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def url(self, name: str, password: str = PASSWORD) -> str:
        return f"rtsp://{USER}:{password}@{HOST}:{self._port}/{name}"

    def show(self, name: str, clip: bytes) -> None:
        (self._folder / "new").write_bytes(clip)
        (self._folder / "new").replace(self._folder / f"{name}.h{_codec(clip)}")

    def start(self) -> None:
        script = Path(__file__).with_name("rtsp_server.py")
        arguments = map(str, (script, self._folder, self._port, FPS, USER, PASSWORD))
        command = ["/usr/bin/python3", "-I", *arguments]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        if not (self._process.stdout and self._process.stdout.readline()):
            raise RuntimeError("no RTSP server: apt install python3-gi gir1.2-gst-rtsp-server-1.0")

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def hang(self, hanging: bool = True) -> None:
        """Connections stay open, and new ones are accepted, but nothing answers."""
        assert self._process
        self._process.send_signal(signal.SIGSTOP if hanging else signal.SIGCONT)
