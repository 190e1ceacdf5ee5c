"""Which frames are worth inferring: all while something moves, and one a second regardless."""

import math

import cv2
import numpy as np

FLOOR_INTERVAL_S = 1.0  # a person lying still makes no motion
QUIET_LOOK_INTERVAL_S = 0.2
_SETTLE_S = 1.5
_CHANGED_PIXELS = 4
_THUMBNAIL = (128, 72)


def thumbnail(image: np.ndarray) -> np.ndarray:
    """A small grey copy in which each pixel averages 16, at the same cost for any frame size."""
    double = cv2.resize(image, (2 * _THUMBNAIL[0], 2 * _THUMBNAIL[1]))
    grey = cv2.cvtColor(double, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA)


class MotionGate:
    def __init__(self) -> None:
        self.quiet = False
        self._reference: np.ndarray | None = None
        self._moved_at = self._passed_at = -math.inf

    def passes(self, now: float, small: np.ndarray) -> bool:
        """Whether to infer the frame whose `thumbnail` is `small`."""
        # The reference is kept until something differs from it, so a slow slide adds up.
        if self._reference is None or has_moved(small, self._reference):
            self._reference, self._moved_at = small, now
        self.quiet = now - self._moved_at > _SETTLE_S
        if self.quiet and now - self._passed_at < FLOOR_INTERVAL_S:
            return False
        self._passed_at = now
        return True


def has_moved(small: np.ndarray, reference: np.ndarray) -> bool:
    difference = cv2.absdiff(small, reference)
    # A dim room has little contrast to spare; a noisy camera differs a little everywhere.
    contrast = cv2.meanStdDev(reference)[1][0, 0]
    threshold = max(min(max(contrast / 4, 3), 10), 7 * cv2.mean(difference)[0])
    return int(np.count_nonzero(difference > min(threshold, 25))) >= _CHANGED_PIXELS
