"""Writes frames that come at uneven times as a video at one steady rate."""

from pathlib import Path

import cv2
import numpy as np

from edge.paths import printable_path


class Film:
    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._writer: cv2.VideoWriter | None = None
        self._last: np.ndarray = np.empty(0)
        self._next_at = 0.0

    def __enter__(self) -> "Film":
        return self

    def __exit__(self, *error: object) -> None:
        if self._writer:
            self._writer.release()

    def add(self, now: float, image: np.ndarray) -> None:
        if self._writer is None:
            fourcc, size = cv2.VideoWriter.fourcc(*"mp4v"), image.shape[1::-1]
            with printable_path(self._path.absolute()) as path:
                self._writer = cv2.VideoWriter(str(path), fourcc, self._fps, size)
            self._last, self._next_at = image, now
            if not self._writer.isOpened():
                raise OSError(0, "cannot write an MP4 video", str(self._path))
        slot = 1 / self._fps
        while self._next_at < now - slot / 2:
            self._writer.write(self._last)
            self._next_at += slot
        self._last = cv2.resize(image, self._last.shape[1::-1])
        if self._next_at <= now + slot / 2:
            self._writer.write(self._last)
            self._next_at += slot
