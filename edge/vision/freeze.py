"""Whether a camera keeps sending one picture, which its encoder may render anew each time."""

import math

import cv2
import numpy as np

from edge.vision.motion import has_moved

FROZEN_AFTER_S = 11.0  # longer than the usual gap between key frames, which a still room needs
_STALE_AFTER_S = 6.0  # an encoder may need 8 s to settle before this starts to count
_BETWEEN_CLOCKS = slice(12, -12)  # a thumbnail's rows, without those where cameras print the time
_NOISY_SHARE = 0.04  # fewer pixels, changed by no more than `_ROUNDING`, are the encoder's doing
_ROUNDING = 4


class FreezeCheck:
    """A live picture shows motion or a sensor's noise. Key frames are the test for noise: the
    frames between them may drop it, or go on sharpening a picture that is frozen."""

    def __init__(self) -> None:
        self.changed = False  # at any time since the first picture
        self._previous: np.ndarray | None = None
        self._scene = np.empty(0)  # the last thumbnail that was really new
        self._key_frames = self._key_frames_of_scene = 0
        self._seen_at = self._changed_at = self._calm_at = self._renewed_at = -math.inf

    @property
    def frozen(self) -> bool:
        if self._seen_at - self._changed_at > FROZEN_AFTER_S:
            return True
        stale_s = self._seen_at - self._renewed_at
        if not self._key_frames:  # a pipeline or V4L2, which do not tell
            return stale_s > FROZEN_AFTER_S
        # Between key frames, a still room's video may change in nothing but its clock.
        repeated = self._key_frames_of_scene >= 2 and stale_s > _STALE_AFTER_S
        return repeated and self._seen_at - self._calm_at < _STALE_AFTER_S

    def see(self, now: float, small: np.ndarray, key_frame: np.ndarray | None) -> None:
        """Take in a thumbnail, and that of the latest key frame since the last call."""
        previous, self._previous, self._seen_at = self._previous, small, now
        self._key_frames += key_frame is not None
        self._key_frames_of_scene += key_frame is not None
        if previous is None:
            self._changed_at = now
            self._renew(small)
            return
        if not np.array_equal(small, previous):
            self._changed_at = now
        if not _is_new(small, previous):
            self._calm_at = now
        self.changed = self.changed or _is_new(small, self._scene)
        witness = key_frame if self._key_frames else small
        if witness is not None and _is_new(witness, self._scene):
            self._renew(witness)
        elif has_moved(small[_BETWEEN_CLOCKS], self._scene[_BETWEEN_CLOCKS]):
            self._renew(small)

    def _renew(self, scene: np.ndarray) -> None:
        self._scene, self._renewed_at, self._key_frames_of_scene = scene, self._seen_at, 0


def _is_new(small: np.ndarray, scene: np.ndarray) -> bool:
    """Whether there is motion or a sensor's noise, which a frozen picture encoded anew lacks."""
    change = cv2.absdiff(small[_BETWEEN_CLOCKS], scene[_BETWEEN_CLOCKS])
    return bool(cv2.countNonZero(change) > _NOISY_SHARE * change.size or change.max() > _ROUNDING)
