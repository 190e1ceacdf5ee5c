"""Whether a stream arrives damaged, from its decoder's complaints and from its pictures.

The bottom of a picture is decoded last, so that is what a picture cut short loses: the floor.
"""

from collections import deque

import cv2
import numpy as np

from edge.vision.decoder_log import Mishaps

_DAMAGED_SECONDS_IN_TEN = 5
_HEALED_AFTER_S = 12  # a stream without key frames refreshes its picture bit by bit
_ROWS = 4  # of a thumbnail's 72
_BLACK, _RINGING = 16, 4  # grey levels
_LEAST_JUMP = 6  # grey levels; a sound key frame moves them by one or two


class DamageCheck:
    def __init__(self) -> None:
        self._damaged_seconds: deque[int] = deque(maxlen=_DAMAGED_SECONDS_IN_TEN)
        self._key_frames_spoilt: deque[bool] = deque(maxlen=4)
        self._earlier: deque[np.ndarray] = deque(maxlen=4)
        self._after_key_frame, self._key_frame_at = True, 0.0

    def damaged(self, now: float) -> bool:
        seconds = self._damaged_seconds
        return len(seconds) == seconds.maxlen and now - seconds[0] < 10

    def see(self, now: float, small: np.ndarray, key_frame: bool, mishaps: Mishaps) -> None:
        """`key_frame` and `mishaps` cover all frames since the last thumbnail."""
        if key_frame:
            stale = mishaps.overread and self._bottom_is_stale(small)
            made_up = mishaps.unreported and self._bottom_jumps(small)
            self._key_frames_spoilt.append(mishaps.errors or stale or made_up)
            self._key_frame_at = now
        elif now - self._key_frame_at > _HEALED_AFTER_S:
            self._key_frames_spoilt.clear()
        # Every frame up to the next key frame inherits its damage, and draws no complaint.
        # One may be a glitch, but a spoilt one can pass for sound, so one keeps a fault open.
        enough = 1 if self.damaged(now) else 2
        damaged = mishaps.errors or sum(self._key_frames_spoilt) >= enough
        if damaged and int(now) not in self._damaged_seconds:
            self._damaged_seconds.append(int(now))
        self._earlier.append(small)
        self._after_key_frame = key_frame

    def _bottom_is_stale(self, small: np.ndarray) -> bool:
        """The MJPEG decoder stops where the data ends, and leaves an earlier picture below."""
        # A black bar never changes. What the decoder has never drawn is green, so it still counts.
        left = small[:, : small.shape[1] // 2]  # a few lost bytes spoil the last blocks
        in_bar = (left.min(axis=1) <= _BLACK) & (np.ptp(left, axis=1) <= _RINGING)
        rows = np.flatnonzero(~in_bar)[-_ROWS:]
        return rows.size > 0 and any(np.array_equal(small[rows], e[rows]) for e in self._earlier)

    def _bottom_jumps(self, small: np.ndarray) -> bool:
        """The H.265 decoder makes the rest up without a word, and differently each time."""
        if self._after_key_frame or len(self._earlier) < 2:
            return False
        change = cv2.absdiff(small, self._earlier[-1])
        change_before = cv2.absdiff(self._earlier[-1], self._earlier[-2])
        explained = max(np.median(change[:_ROWS]), np.median(change_before[-_ROWS:]))
        return bool(np.median(change[-_ROWS:]) > max(_LEAST_JUMP, 3 * explained))
