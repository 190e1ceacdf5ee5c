"""Decoding of one video file, stream or camera."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edge import MAX_PIXELS
from edge.errors import InputError
from edge.paths import printable_path
from edge.vision.address import Address, pipeline_words
from edge.vision.packets import Packets, picture_size

NETWORK_TIMEOUT_MS = 12_000
_BRIEF_PROBE_MS = 500
_BAD_PACKETS_IN_A_ROW = 100
# GStreamer pads the rows of other sizes, and y4menc writes that padding into the picture.
_UNPADDED_I420 = (
    "videoscale add-borders=false ! video/x-raw,format=I420,width=[8,32768,8],height=[2,32768,2]"
)


class Video:
    """`advance` through the frames; only those asked for by `image` are converted to BGR."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._capture = _OPENERS[address.kind](address)
        if not self._capture.isOpened():
            wanted = "connect to" if address.kind == "stream" else "read video from"
            raise InputError(f"cannot {wanted} {address}")
        if address.kind == "stream" and 0 in picture_size(self._capture):  # OpenCV would crash
            raise InputError(f"{address} has sent no key frame yet")
        self._check_size(*picture_size(self._capture))
        # A named pipe cannot be read twice.
        on_disk = not address.live and Path(address.location).is_file()
        self._packets = Packets(_open_file(address, raw=True)) if on_disk else None
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.frame_period = 1 / rate if 0 < rate <= 1000 else 1 / 25

    def advance(self) -> Iterator[float]:
        """Step to each frame in turn, and yield its time in seconds from the first."""
        count, now, offset = 0, -self.frame_period, 0.0
        # A damaged packet fails one grab, and good frames may follow it.
        while any(self._capture.grab() for _ in range(_BAD_PACKETS_IN_A_ROW)):
            stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if count == 0 or stamp + offset <= now:  # joined recordings restart their stamps
                offset = now + self.frame_period - stamp
            count, now = count + 1, stamp + offset
            if self._packets and self._packets.next_is_resized():  # OpenCV would garble the rest
                raise InputError(
                    f"{self._address} changes its picture size at {now:.1f} s; cut it in two there"
                )
            yield now
        if self._address.live:
            raise InputError(f"{self._address} stopped sending pictures")
        self._check_whole(count, now)

    @property
    def at_key_frame(self) -> bool:
        """A pipeline hands over decoded frames, and does not say which of them were key frames."""
        frame_type = self._capture.get(cv2.CAP_PROP_FRAME_TYPE)
        return frame_type == ord("I") and self._address.kind != "gstreamer"

    def image(self, into: np.ndarray | None = None) -> np.ndarray:
        """The current frame, in `into` if that has its shape."""
        decoded, image = self._capture.retrieve(into)
        if not decoded:
            raise InputError(f"{self._address} holds a frame that cannot be decoded")
        self._check_size(image.shape[1], image.shape[0])
        return image

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise InputError(
                f"{self._address} is {width}x{height}; the limit is {MAX_PIXELS:,} pixels"
            )

    def _check_whole(self, count: int, last_time: float) -> None:
        if count == 0:
            raise InputError(f"{self._address} holds no frame that can be decoded")
        promised = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        enough = 0.9 * promised - 5  # some containers only estimate their length
        if max(count, last_time / self.frame_period) >= enough:
            return
        # A clip trimmed without re-encoding keeps packets that it never shows.
        if not self._packets or self._packets.total() < enough:
            raise InputError(
                f"{self._address} is cut short: {count} of {promised:.0f} frames could be read"
            )


def paced(times: Iterator[float]) -> Iterator[float]:
    """Play a file's frame times at their own rate, as times on the monotonic clock."""
    start = time.monotonic()
    for offset in times:
        time.sleep(max(0.0, start + offset - time.monotonic()))
        yield start + offset


def _open_file(address: Address, raw: bool = False) -> cv2.VideoCapture:
    _check_readable(address)
    options = [cv2.CAP_PROP_FORMAT, -1] if raw else []
    with printable_path(Path(address.location)) as path:
        capture = cv2.VideoCapture(f"file:{path}", cv2.CAP_FFMPEG, options)
    # Turns a phone's portrait video, but would turn raw packets too. Its default varies.
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0 if raw else 1)
    return capture


def _open_v4l2(address: Address) -> cv2.VideoCapture:
    _check_readable(address)
    capture = cv2.VideoCapture(str(Path(address.location).resolve()), cv2.CAP_V4L2)
    if address.size:
        # USB 2 carries larger pictures at full rate only when they are compressed.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, address.size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, address.size[1])
    return capture


def _open_stream(address: Address) -> cv2.VideoCapture:
    """Probing for the size may take until a key frame. RTSP then stops at once, but FLV goes on
    looking for sound, so other streams get the long wait only if they need it."""
    if not address.is_rtsp:
        capture = _probe(address, _BRIEF_PROBE_MS)
        if not capture.isOpened() or 0 not in picture_size(capture):
            return capture
        capture.release()
    return _probe(address, NETWORK_TIMEOUT_MS)


def _probe(address: Address, longest_ms: int) -> cv2.VideoCapture:
    # OpenCV 4.11 ignores these and gives up after 5 s; the next connection then comes closer.
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = (
        "rtsp_transport;tcp|allowed_media_types;video|fpsprobesize;0|probesize;32M"
        f"|analyzeduration;{1000 * longest_ms}"
    )
    options = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: NETWORK_TIMEOUT_MS,
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: NETWORK_TIMEOUT_MS,
        cv2.CAP_PROP_N_THREADS: 1,  # each further decoder thread holds one frame back
    }
    flat = [number for option in options.items() for number in option]
    return cv2.VideoCapture(address.location, cv2.CAP_FFMPEG, flat)


def _open_gstreamer(address: Address) -> cv2.VideoCapture:
    """Run the pipeline in gst-launch, because pip's OpenCV is built without GStreamer."""
    if not shutil.which("gst-launch-1.0"):
        raise InputError("gst-launch-1.0 is missing: sudo apt install gstreamer1.0-tools")
    words = pipeline_words(address)
    ours, theirs = os.pipe()
    words += f"! videoconvert ! {_UNPADDED_I420} ! y4menc ! fdsink fd={theirs}".split()
    subprocess.Popen(["gst-launch-1.0", "--quiet", "--", *words], pass_fds=[theirs])
    os.close(theirs)
    return cv2.VideoCapture(f"pipe:{ours}", cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])


def _check_readable(address: Address) -> None:
    if not Path(address.location).exists():
        raise InputError(f"{address} does not exist")
    if not os.access(address.location, os.R_OK):
        raise InputError(f"no permission to read {address}")


_OPENERS = {
    "file": _open_file,
    "v4l2": _open_v4l2,
    "stream": _open_stream,
    "gstreamer": _open_gstreamer,
}
