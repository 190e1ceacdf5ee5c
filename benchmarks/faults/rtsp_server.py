"""GStreamer's RTSP server on loopback. `cameras.py` runs it with Debian's Python, which has `gi`.

Each NAME.h264 or NAME.h265 in the folder loops at /NAME, and is read again when it is replaced.
Frame `n` of the endless loop leaves at `n / fps` on the monotonic clock.
"""

import itertools
import sys
import threading
import time
from pathlib import Path
from typing import Any

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

DELIMITER_BYTES = 5  # a clip starts with the delimiter that stands before each of its frames
PIPELINE = (
    "( appsrc name=source is-live=true do-timestamp=true format=time "
    "caps=video/x-{0},stream-format=byte-stream,alignment=au ! rtp{0}pay name=pay0 pt=96 )"
)


def feed(path: Path, fps: int, media: Any) -> None:
    source, over = media.get_element().get_by_name("source"), threading.Event()
    media.connect("unprepared", lambda _: over.set())
    version, frames = None, []
    for number in itertools.count(int(time.monotonic() * fps) + 1):
        if over.wait(max(0.0, number / fps - time.monotonic())):
            return
        if version != (version := path.stat().st_mtime_ns):
            clip = path.read_bytes()
            delimiter = clip[:DELIMITER_BYTES]
            frames = [delimiter + frame for frame in clip.split(delimiter)[1:]]
        source.emit("push-buffer", Gst.Buffer.new_wrapped(frames[number % len(frames)]))


def make_factory(path: Path, fps: int) -> Any:
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(PIPELINE.format(path.suffix[1:]))
    factory.connect(
        "media-configure",
        lambda _, media: threading.Thread(target=feed, args=[path, fps, media]).start(),
    )
    role = "viewer, media.factory.access=true, media.factory.construct=true"
    factory.add_role_from_structure(Gst.Structure.new_from_string(role))
    return factory


def main(folder: str, port: str, fps: str, user: str, password: str) -> None:
    Gst.init(None)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "viewer")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
    server.set_auth(auth)
    server.get_thread_pool().set_max_threads(-1)
    for path in Path(folder).glob("*.h26[45]"):
        server.get_mount_points().add_factory(f"/{path.stem}", make_factory(path, int(fps)))
    server.attach(None)
    print("listening", flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    main(*sys.argv[1:])
