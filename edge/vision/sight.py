"""Whether a camera that delivers pictures can really see."""

import math

import cv2
import numpy as np

FROZEN_AFTER_S = 11.0  # longer than the usual gap between key frames, which a still room needs
BLANK_AFTER_S = 8.0
STALE_AFTER_S = BLANK_AFTER_S  # no sooner, or a covered lens would first be called frozen
RESIZED_FOR_S = 5.0
_CELL = 8
_DETAILED_SHARE = 0.08  # leaves room for a clock printed over a covered lens
_BETWEEN_CLOCKS = slice(12, -12)  # a thumbnail's rows, without those where cameras print the time
_NOISY_SHARE = 0.04  # fewer pixels, changed by no more than `_ROUNDING`, are the encoder's doing
_ROUNDING = 4


class SightCheck:
    def __init__(self) -> None:
        self.proven = False  # it has shown a picture with detail, and that picture has changed
        self._previous: np.ndarray | None = None
        self._scene: np.ndarray | None = None  # the last thumbnail that was really new
        self._key_frames_of_scene = 0
        self._shape: tuple[int, ...] = ()
        self._changed_at = self._renewed_at = self._detailed_at = self._seen_at = -math.inf
        self._resized_at, self._resize = -math.inf, ""

    def see(self, now: float, shape: tuple[int, ...], small: np.ndarray, key_frame: bool) -> None:
        """Take in a frame's shape and its thumbnail."""
        if self._previous is None or not np.array_equal(small, self._previous):
            self._changed_at = now
        self._key_frames_of_scene += key_frame
        if self._scene is None or _is_new(small, self._scene):
            self.proven = self.proven or (self._scene is not None and has_detail(small))
            self._scene, self._renewed_at, self._key_frames_of_scene = small, now, 0
        if self._previous is None or (now - self._detailed_at > 1 and has_detail(small)):
            self._detailed_at = now
        if self._shape and shape != self._shape:
            self._resized_at = now
            self._resize = f"from {self._shape[1]}x{self._shape[0]} to {shape[1]}x{shape[0]}"
        self._previous, self._shape, self._seen_at = small, shape, now

    @property
    def problem(self) -> tuple[str, str] | None:
        """A cause and its explanation."""
        if self._seen_at - self._detailed_at > BLANK_AFTER_S:
            return "covered", "the picture shows nothing: the lens is covered or the room is dark"
        # Between key frames, a still room's video may change in nothing but its clock.
        stale = self._key_frames_of_scene >= 2 and self._seen_at - self._renewed_at > STALE_AFTER_S
        if stale or self._seen_at - self._changed_at > FROZEN_AFTER_S:
            return "frozen", "the camera keeps sending the same picture"
        if self._seen_at - self._resized_at < RESIZED_FOR_S:
            return "resized", f"the picture changed {self._resize}; check its zones"
        return None


def _is_new(small: np.ndarray, scene: np.ndarray) -> bool:
    """Whether there is motion or a sensor's noise, which a frozen picture encoded anew lacks."""
    change = cv2.absdiff(small[_BETWEEN_CLOCKS], scene[_BETWEEN_CLOCKS])
    return bool(cv2.countNonZero(change) > _NOISY_SHARE * change.size or change.max() > _ROUNDING)


def has_detail(small: np.ndarray) -> bool:
    """Edges in enough parts of the picture. Smooth shading and sensor noise are not edges."""
    grey = small.astype(np.float32)
    fine, coarse = cv2.GaussianBlur(grey, (0, 0), 1), cv2.GaussianBlur(grey, (0, 0), 2)
    noise = np.median(np.abs(grey - fine))
    edges = np.abs(fine - coarse) > max(0.6, 1.3 * noise)
    cells = edges.reshape(-1, _CELL, edges.shape[1] // _CELL, _CELL).sum(axis=(1, 3))
    return bool(np.mean(cells >= 4) > _DETAILED_SHARE)
