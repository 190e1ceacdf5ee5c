"""What a camera's `source` text means."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from edge.errors import InputError
from edge.logs import redact

STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https")

_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<rest>.*)", re.DOTALL)
_HOST = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\])(?::\d+)?(?:[/?]|\Z)"
_MISTYPED_URL = re.compile(rf"(?i)({'|'.join(STREAM_SCHEMES)})(:|;|//)|[^/]+:.*@")
_RTSP_PROPERTY = re.compile(r"\A((?:location|uri)=)(rtsps?)://(.*)")
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


@dataclass(frozen=True, repr=False)
class Address:
    kind: Literal["file", "v4l2", "stream", "gstreamer"]
    location: str
    size: tuple[int, int] | None = None  # the width and height to ask a V4L2 camera for

    @property
    def live(self) -> bool:
        return self.kind != "file"

    @property
    def is_rtsp(self) -> bool:
        return self.kind == "stream" and self.location.startswith("rtsp")

    def __repr__(self) -> str:
        return redact(self.location)


def parse_address(
    source: str, *, folder: Path = Path(), size: tuple[int, int] | None = None
) -> Address:
    """Read `source`; a relative file lies in `folder`, and `size` is asked of a local camera."""
    source = source.strip()
    prefix, _, rest = source.partition(":")
    if not source or "\0" in source:
        raise InputError("expected a file, a camera number, a device, a URL or a pipeline")
    if source.isdecimal():
        return Address("v4l2", f"/dev/video{int(source)}", size)
    if source.startswith(("/dev/video", "/dev/v4l/")):
        return Address("v4l2", source, size)
    if prefix == "gst":
        return Address("gstreamer", rest)
    if prefix in ("libcamera", "csi"):
        return Address("gstreamer", _board_camera(prefix, rest, size or (1280, 720)))
    if url := _URL.fullmatch(source):
        return Address("stream", _stream_url(url["scheme"].lower(), url["rest"]))
    if _MISTYPED_URL.match(source):
        raise InputError("expected a URL that starts like rtsp://, or ./ before a file's name")
    return Address("file", str(folder / source))


def pipeline_words(address: Address) -> list[str]:
    """The arguments for gst-launch, which wants the password in a URL percent-encoded."""
    try:
        words = shlex.split(address.location)
    except ValueError as error:
        raise InputError(f"cannot read the pipeline {address}: {error}") from error
    return [_RTSP_PROPERTY.sub(lambda url: url[1] + _stream_url(url[2], url[3]), w) for w in words]


def _board_camera(kind: str, which: str, size: tuple[int, int]) -> str:
    caps = f"width={size[0]},height={size[1]},format=NV12"
    if kind == "libcamera":
        return f"libcamerasrc {which and f'camera-name={which} '}! video/x-raw,{caps}"
    if which and not which.isdecimal():
        raise InputError("expected a sensor number, as in csi:0")
    return (
        f"nvarguscamerasrc sensor-id={which or 0} ! 'video/x-raw(memory:NVMM),{caps}' "
        "! nvvidconv ! video/x-raw,format=I420"
    )


def _stream_url(scheme: str, rest: str) -> str:
    if scheme not in STREAM_SCHEMES:
        raise InputError(f"expected a URL of {', '.join(STREAM_SCHEMES)}, not {scheme}")
    if re.match(_HOST, rest):
        return f"{scheme}://{rest}"
    # A password may hold "@", "#" or "/" as typed. A wrong guess would send part of it as a host.
    ends = [found.start() for found in re.finditer(f"@(?={_HOST})", rest)]
    if not ends:
        raise InputError("expected a host in the URL, as in rtsp://user:password@host:554/path")
    if len(ends) > 1:
        raise InputError("cannot tell where the password ends: write each other @ as %40")
    login = quote(_STRAY_PERCENT.sub("%25", rest[: ends[0]]), safe="%:")
    return f"{scheme}://{login}{rest[ends[0] :]}"
