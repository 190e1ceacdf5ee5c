"""A video file's compressed packets, which show what OpenCV's decoded frames hide."""

import os
import re

import cv2

_HEAD_BYTES = 8192
_VP8_START, _VP9_START = b"\x9d\x01\x2a", b"\x49\x83\x42"
# The headers that hold the size: of MPEG-2, MPEG-4, H.264 and H.265, and then of JPEG.
_HEADER = re.compile(
    rb"(\0\0\x01[\xb3\x20\x27\x47\x67\x42].*?)(?=\0\0\x01)"
    rb"|\A\xff\xd8.*?\xff[\xc0-\xc2]..\x08(.{4})",
    re.DOTALL,
)
# OpenCV puts a container's H.265 headers behind a packet's own, where they would overrule them.
_H265_HEADERS_TWICE = re.compile(
    rb"(\0\0\x01\x40\x01.*?)\0\0\x01\x40\x01.*?(?=\0\0\x01[\x20-\x2a]\x01)", re.DOTALL
)


class Packets:
    def __init__(self, raw_capture: cv2.VideoCapture) -> None:
        self._capture = raw_capture
        self._count = 0
        self._key_frame = b""

    def next_is_resized(self) -> bool:
        """Steps to the next packet, and tells whether its picture has another size."""
        if not self._capture.grab():
            return False
        self._count += 1
        if not self._capture.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME):
            return False
        found, packet = self._capture.retrieve()
        before, self._key_frame = self._key_frame, packet.tobytes() if found else b""
        return bool(before) and _differ_in_size(before, self._key_frame)

    def total(self) -> int:
        return self._count + sum(iter(self._capture.grab, False))


def picture_size(capture: cv2.VideoCapture) -> tuple[int, int]:
    return int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))


def _differ_in_size(one: bytes, other: bytes) -> bool:
    if size := _vpx_size(one):
        return _vpx_size(other) not in (size, None)
    if _HEADER.findall(one[:_HEAD_BYTES]) == _HEADER.findall(other[:_HEAD_BYTES]):
        return False
    # The headers of joined recordings may differ in anything else, so ask the decoder.
    return len({_decoded_size(one), _decoded_size(other)} - {(0, 0)}) == 2


def _vpx_size(key_frame: bytes) -> int | None:
    """The 32 bits that hold width and height. FFmpeg cannot open these packets on their own."""
    if key_frame[3:6] == _VP8_START:
        return int.from_bytes(key_frame[6:10], "big")
    if key_frame[1:4] == _VP9_START and not key_frame[0] & 0x30:  # profile 0, for 8-bit 4:2:0
        return int.from_bytes(key_frame[4:9], "big") >> 4 & 0xFFFFFFFF
    return None


def _decoded_size(key_frame: bytes) -> tuple[int, int]:
    with os.fdopen(os.memfd_create("key frame"), "wb", buffering=0) as file:
        file.write(_H265_HEADERS_TWICE.sub(rb"\1", key_frame, count=1))
        return picture_size(cv2.VideoCapture(f"/proc/self/fd/{file.fileno()}", cv2.CAP_FFMPEG))
