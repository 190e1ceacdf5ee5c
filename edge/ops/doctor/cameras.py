"""Whether each camera sees. A running service is asked instead, since it holds them."""

from contextlib import closing
from typing import Any

from edge.config import CameraSettings
from edge.errors import InputError
from edge.ops.doctor.results import (
    GOOD_FPS,
    RELOAD_FIX,
    Box,
    Result,
    Results,
    advice,
    fail,
    ok,
    warn,
)
from edge.service.drawn_zones import DrawnZones
from edge.vision.frame import Frame
from edge.vision.motion import thumbnail
from edge.vision.sight import has_detail
from edge.vision.sources import newest_frames

BACKLOG_S = 1.0  # what a stream sent while it was being opened arrives in a burst
WATCH_S = 2.0
EXPOSURE_S = 4.0
CAMERA_FIXES = {
    "file": "Correct `source`, or copy the video again.",
    "v4l2": "Plug it in, close other programs that use it, and take `source` from the list above.",
    "stream": "Check the camera's power and network, then the address, path and login in `source`.",
    "gstreamer": "Check the ribbon cable, and install the GStreamer packages of docs/cameras.md.",
}
FILE_FIX = "Set `source` to a camera."
LENS_FIX = "Uncover the lens, light the room or turn on the camera's night vision."


def check_cameras(box: Box) -> Results:
    for name, camera in box.config.cameras.items():
        if box.health is None:
            yield from _watch(name, camera)
        else:
            yield _camera_in_service(name, camera, box.health["cameras"].get(name))
        zones = DrawnZones(box.config.state_dir).of(name, camera.zones)
        if "fall" in camera.rules and all(zone.kind != "rest" for zone in zones.values()):
            fix = "If it sees a bed or sofa, draw that as a rest zone on the page."
            yield warn(f"{name}: it has no rest zone, so anyone who lies down raises an alarm", fix)


def _watch(name: str, camera: CameraSettings) -> Results:
    first = steady = None
    sees, live = False, camera.address.live
    try:
        with closing(newest_frames(camera.address, camera.rotate)) as frames:
            for frame in frames:
                first = first or frame
                if not steady or (live and frame.time - first.time < BACKLOG_S):
                    steady = frame
                sees = sees or has_detail(thumbnail(frame.image))
                # The first pictures are often black, until the exposure settles.
                if frame.time - steady.time > (WATCH_S if sees else EXPOSURE_S):
                    break
    except InputError as error:
        yield fail(f"{name}: {error}", CAMERA_FIXES[camera.address.kind])
        return
    if steady and sees:
        yield _judge_rate(name, camera, steady, frame)
    else:
        yield fail(f"{name}: the picture shows nothing", LENS_FIX)
    if not live:
        yield warn(f"{name}: a file plays once, and then nothing is watched", FILE_FIX)


def _judge_rate(name: str, camera: CameraSettings, first: Frame, last: Frame) -> Result:
    height, width = last.image.shape[:2]
    fps = round((last.index - first.index) / max(last.time - first.time, 1e-3))
    message = f"{name}: {width}x{height} at {fps} FPS"
    if fps < GOOD_FPS and "fall" in camera.rules and camera.address.live:
        return warn(f"{message}; falls need {GOOD_FPS}", "Raise the camera's frame rate.")
    return ok(message)


def _camera_in_service(name: str, camera: CameraSettings, seen: dict[str, Any] | None) -> Result:
    if seen is None:
        return warn(f"{name}: the running service does not have it yet", RELOAD_FIX)
    if seen["state"] == "ok":
        size = f"{seen['width']}x{seen['height']}"
        return ok(f"{name}: {size} at {seen['source_fps']:.0f} FPS, in the running service")
    if seen["state"] == "starting":
        return warn(f"{name}: the service is still opening it", "Run doctor again in a minute.")
    if seen["state"] == "ended":
        return warn(f"{name}: its video has ended, so nothing is watched", FILE_FIX)
    problem = seen["problem"]
    fixes = {"lens": LENS_FIX, "zones": "Redraw its zones on the page, if they no longer fit."}
    fixes |= dict.fromkeys(("model", "back end", "examined"), "See the model check below.")
    return fail(f"{name}: {problem}", advice(problem, fixes, CAMERA_FIXES[camera.address.kind]))
