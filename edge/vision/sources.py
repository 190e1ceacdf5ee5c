"""Frames from whatever a user names: a video, an image, a folder of images or a camera."""

import re
import time
from collections import deque
from collections.abc import Generator
from pathlib import Path
from threading import Event

import cv2
import numpy as np

from edge import MAX_PIXELS
from edge.errors import InputError
from edge.vision.address import Address, parse_address
from edge.vision.capture import OPEN_LIMIT_S, Capture, Glimpse
from edge.vision.frame import Frame, rotated
from edge.vision.video import Video

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"})
STILLS_PER_SECOND = 30


def read_frames(source: str | Path, rotate: int = 0) -> Generator[Frame, None, None]:
    """Every frame of a file or folder, or the newest frame of a camera each time one is asked."""
    on_disk = Path(source).is_file() or Path(source).is_dir()
    address = Address("file", str(source)) if on_disk else parse_address(str(source))
    path = Path(address.location)
    if address.live:
        yield from newest_frames(address, rotate)
    elif path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        files = list_images(path) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
        for index, file in enumerate(files):
            image = rotated(read_image(file), rotate)
            yield Frame(image, index / STILLS_PER_SECOND, index, str(file))
    else:
        video = Video(address)
        for index, now in enumerate(video.advance()):
            yield Frame(rotated(video.image(), rotate), now, index)


def newest_frames(address: Address, rotate: int = 0) -> Generator[Frame, None, None]:
    """Ends with an `InputError` if the camera cannot be opened, or stays away."""
    newest: deque[Frame] = deque(maxlen=1)
    arrived = Event()

    def keep(glimpse: Glimpse) -> None:
        newest.append(glimpse.fetch())
        arrived.set()

    capture = Capture(str(address), address, keep, rotate)
    capture.start()
    try:
        last_seen = time.monotonic()
        while newest or not capture.ended:
            arrived.wait(0.2)
            arrived.clear()
            away = time.monotonic() - last_seen > OPEN_LIMIT_S
            if newest:
                yield newest.pop()
                last_seen = time.monotonic()
            elif capture.problem and (away or not capture.decoded):
                raise InputError(capture.problem)
    finally:
        capture.stop()


def list_images(folder: Path) -> list[Path]:
    """The images in and below `folder`, without hidden files, by name: 2.jpg before 10.jpg."""
    images = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]
    return sorted(images, key=lambda path: (Path(_with_padded_numbers(str(path))), path))


def _with_padded_numbers(text: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), text)


def read_image(path: Path | str) -> np.ndarray:
    """An image as 8-bit BGR, turned as its EXIF data says."""
    data = np.fromfile(path, np.uint8)
    try:
        image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    except cv2.error as error:
        raise InputError(f"{path} is larger than the limit of {MAX_PIXELS:,} pixels") from error
    if image is None:
        raise InputError(f"{path} is damaged, or is not an image")
    return image
