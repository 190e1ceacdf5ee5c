"""Reads FFmpeg's log: the only place where it says why it failed, and what OpenCV hides."""

import logging
import math
import re
from dataclasses import dataclass

log = logging.getLogger(__name__)

_ERROR, _VERBOSE, _DEBUG = 16, 40, 48
_PREFIX = "[OPENCV:FFMPEG:"
ENVIRONMENT = {
    "OPENCV_FFMPEG_LOGLEVEL": str(_DEBUG),
    "OPENCV_LOG_LEVEL": "SILENT",
    "PYTHONUNBUFFERED": "1",
}
OPENED, FIRST_PICTURE = "opened", "first picture"

_SET_UP = "chosen by get_format"  # every decoder says this whenever it sets itself up
# Other debug lines, and lines without the prefix, are many, and may hold a password.
_LINE = re.compile(rf"{re.escape(_PREFIX)}(?!{_DEBUG}\](?!.*{_SET_UP}))(\d+)\] +(.*\S)")
_CODED_SIZE = re.compile(r"Reinit context to (\d+x\d+)")  # H.264 only
_TOO_TALL = re.compile(r"Slice parameters .* are invalid")
# Not every complaint is damage: many healthy cameras send metadata that FFmpeg dislikes.
_DAMAGE = re.compile(
    r"error while decoding|concealing|corrupt|slice_header error|Invalid NAL|Error splitting"
    r"|error (count|dc|y=)|bad vlc|Could not find ref|cu_qp_delta|damaged|Error at MB"
)
# H.265 seldom complains. It shows every picture, but reports only those that it could finish.
_SHOWN, _FINISHED = b"Output frame with POC", b"Decoded frame with POC"
_MOST_UNDER_WAY = 4


def mark(stage: str) -> None:
    """For the decoding process, whose standard output is the log."""
    print(f"{_PREFIX}{_VERBOSE}] {stage}")


@dataclass
class Mishaps:
    errors: bool = False
    overread: bool = False  # a JPEG ended early; sound cameras also do that, by a few bytes
    unreported: bool = False  # whether there may be more: the decoder is H.265's


class DecoderLog:
    """What one run of a decoder has said.

    OpenCV goes on converting at a stream's first size: a taller picture then stands still, and a
    smaller one is framed in leftovers. `resized` is sure of that; `restarted_at` suggests it.
    """

    def __init__(self) -> None:
        self.complaint = ""  # the first error since this was last cleared
        self.restarted_at: float | None = None  # when the decoder last set itself up again
        self.playing_since = math.inf
        self._too_tall = False
        self._part_line = b""
        self._unfinished_pictures = 0
        self._sizes: set[str] = set()
        self._mishaps = Mishaps()

    @property
    def resized(self) -> bool:
        return self._too_tall or len(self._sizes) > 1

    def take_mishaps(self) -> Mishaps:
        """Those since the last call."""
        mishaps, self._mishaps = self._mishaps, Mishaps()
        return mishaps

    def read(self, output: bytes, now: float) -> None:
        lines, _, self._part_line = (self._part_line[-4096:] + output).rpartition(b"\n")
        for level, text in _LINE.findall(lines.decode(errors="replace")):
            log.debug("%s", text)
            self._note_format(text, now)
            if _DAMAGE.search(text):
                self._mishaps.errors = True
            elif text.startswith("overread"):
                self._mishaps.overread = True
            elif int(level) <= _ERROR:
                self.complaint = self.complaint or text
        self._mishaps.unreported |= _SHOWN in lines
        self._unfinished_pictures += lines.count(_SHOWN) - lines.count(_FINISHED)
        if self._unfinished_pictures > _MOST_UNDER_WAY:
            self._unfinished_pictures = _MOST_UNDER_WAY
            self._mishaps.errors = True

    def read_errors(self, output: bytes) -> None:
        """Standard error is GStreamer's."""
        text = output.decode(errors="replace").strip()
        log.debug("%s", text)
        self.complaint = self.complaint or text.partition("\n")[0]

    def _note_format(self, text: str, now: float) -> None:
        if text == OPENED:  # opening probes every track, and each has a size of its own
            self._sizes.clear()
        elif text == FIRST_PICTURE:
            self.playing_since = now
        elif _SET_UP in text and now >= self.playing_since:
            self.restarted_at = now
        self._sizes.update(_CODED_SIZE.findall(text))
        self._too_tall |= bool(_TOO_TALL.match(text))
