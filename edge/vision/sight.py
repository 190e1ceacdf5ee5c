"""Whether a camera that delivers pictures can really see."""

import math

import cv2
import numpy as np

from edge.vision.freeze import FreezeCheck

BLANK_AFTER_S = 8.0
RESIZED_FOR_S = 5.0
_DETAIL_EVERY_S = 1.0
_CELL = 8
_DETAILED_SHARE = 0.08  # leaves room for a clock printed over a covered lens


class SightCheck:
    def __init__(self) -> None:
        self.proven = False  # it has shown a picture with detail, and its picture has changed
        self._freeze = FreezeCheck()
        self._shape: tuple[int, ...] = ()
        self._detailed_at = self._seen_at = -math.inf
        self._resized_at, self._resize = -math.inf, ""

    def see(
        self, now: float, shape: tuple[int, ...], small: np.ndarray, key_frame: np.ndarray | None
    ) -> None:
        """Take in a frame's shape and thumbnail, and that of a key frame if one has come."""
        self._freeze.see(now, small, key_frame)
        if now - self._detailed_at > _DETAIL_EVERY_S and has_detail(small):
            self._detailed_at = now
            self.proven = self._freeze.changed
        elif not self._shape:
            self._detailed_at = now
        if self._shape and shape != self._shape:
            self._resized_at = now
            self._resize = f"from {self._shape[1]}x{self._shape[0]} to {shape[1]}x{shape[0]}"
        self._shape, self._seen_at = shape, now

    @property
    def problem(self) -> tuple[str, str] | None:
        """A cause and its explanation."""
        blank_s = self._seen_at - self._detailed_at
        if blank_s > BLANK_AFTER_S:
            return "covered", "the picture shows nothing: the lens is covered or the room is dark"
        if self._freeze.frozen and blank_s <= _DETAIL_EVERY_S:  # or it will soon be `covered`
            return "frozen", "the camera keeps sending the same picture"
        if self._seen_at - self._resized_at < RESIZED_FOR_S:
            return "resized", f"the picture changed {self._resize}; check its zones"
        return None


def has_detail(small: np.ndarray) -> bool:
    """Edges in enough parts of the picture. Smooth shading and sensor noise are not edges."""
    grey = small.astype(np.float32)
    fine, coarse = cv2.GaussianBlur(grey, (0, 0), 1), cv2.GaussianBlur(grey, (0, 0), 2)
    noise = np.median(np.abs(grey - fine))
    edges = np.abs(fine - coarse) > max(0.6, 1.3 * noise)
    cells = edges.reshape(-1, _CELL, edges.shape[1] // _CELL, _CELL).sum(axis=(1, 3))
    return bool(np.mean(cells >= 4) > _DETAILED_SHARE)
