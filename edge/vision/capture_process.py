"""The child process that decodes one camera. `capture.py` starts it and kills it.

Each picture is converted straight into a shared memory file, and only its thumbnail goes through
the socket. The parent answers with the seconds it wants until the next, and the file is not touched
before then. Frames in between are decoded and never queued; only a key frame is converted.
"""

import math
import mmap
import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from edge.errors import InputError
from edge.memory import return_free_memory
from edge.vision import decoder_log
from edge.vision.address import Address
from edge.vision.motion import thumbnail
from edge.vision.video import Video, paced

MAX_LAG_S = 4.0
_CLOCK_DRIFT = 0.001
_MESSAGE_BYTES = 1 << 16


def send(channel: int, message: object) -> None:
    """The socket keeps messages whole, which spares each decoder the import of multiprocessing."""
    os.write(channel, pickle.dumps(message))


def receive(channel: int) -> Any:
    return pickle.loads(os.read(channel, _MESSAGE_BYTES))


def send_frames(address: Address, parent: int, memory: int) -> None:
    video, shared = Video(address), None
    decoder_log.mark(decoder_log.OPENED)
    times = _arrivals(video.advance(), address) if address.live else paced(video.advance())
    answers = select.poll()
    answers.register(parent, select.POLLIN)
    due, sent_at, answered = -math.inf, -math.inf, True
    key_frame, is_key = None, False
    for index, now in enumerate(times):
        if index == 0:
            decoder_log.mark(decoder_log.FIRST_PICTURE)
        was_key, is_key = is_key, video.at_key_frame
        if not answered and answers.poll(0):
            due, answered = max(due + receive(parent), sent_at), True
        if answered and now >= due:
            shared = _convert(video, shared, memory)
            small = thumbnail(shared)
            send(parent, ("frame", shared.shape, small, small if is_key else key_frame, now, index))
            # Half a frame of slack, or jitter would drop every other frame at the camera's rate.
            sent_at, answered, key_frame = now - video.frame_period / 2, False, None
            due = max(due, sent_at)
        elif is_key and not was_key:  # in MJPEG, the next one sent is a key frame itself
            key_frame = thumbnail(video.image(into=shared if answered else None))
        if index == 0:
            return_free_memory()  # probing the stream took a decoder of its own


def _convert(video: Video, shared: np.ndarray | None, memory: int) -> np.ndarray:
    """The current picture, as a view of the memory file. `shared` is the previous one."""
    image = video.image(into=shared)
    if shared is None or shared.shape != image.shape:
        os.ftruncate(memory, image.nbytes)
        shared = np.ndarray(image.shape, np.uint8, mmap.mmap(memory, 0))
    if image is not shared:
        shared[:] = image
    return shared


def _arrivals(stamps: Iterator[float], address: Address) -> Iterator[float]:
    """Arrival times; gives up on an RTSP stream whose backlog grows, so that it starts afresh."""
    least_delay, last = math.inf, time.monotonic()
    for stamp in stamps:
        now = time.monotonic()
        least_delay = min(least_delay + (now - last) * _CLOCK_DRIFT, now - stamp)
        if address.is_rtsp and now - stamp - least_delay > MAX_LAG_S:
            raise InputError(f"{address} fell {MAX_LAG_S:.0f} s behind; try a smaller stream")
        last = now
        yield now


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    parent, memory = map(int, sys.argv[1:])
    try:
        # The address comes through the socket: a command line would show its password.
        send_frames(receive(parent), parent, memory)
        send(parent, ("ended",))
    except InputError as error:
        send(parent, ("failed", str(error)))


if __name__ == "__main__":
    main()
