from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.errors import InputError
from edge.vision.address import parse_address


@pytest.mark.parametrize(
    ("source", "kind", "location"),
    [
        (" 2 ", "v4l2", "/dev/video2"),
        ("/dev/v4l/by-id/usb-cam", "v4l2", "/dev/v4l/by-id/usb-cam"),
        ("clips/12:30 hall.mp4", "file", "clips/12:30 hall.mp4"),
        ("RTSP://cam:554/a@b", "stream", "rtsp://cam:554/a@b"),
        ("rtsp://me:p@ss#1@cam/a?b=c", "stream", "rtsp://me:p%40ss%231@cam/a?b=c"),
        ("rtsp://me:p%40ss@cam", "stream", "rtsp://me:p%40ss@cam"),
        ("rtsp://me:100%@cam", "stream", "rtsp://me:100%25@cam"),
        ("rtsp://me:#@[fe80::1%25eth0]", "stream", "rtsp://me:%23@[fe80::1%25eth0]"),
        ("gst:videotestsrc", "gstreamer", "videotestsrc"),
    ],
)
def test_sources(source, kind, location):
    address = parse_address(source)
    assert (address.kind, address.location) == (kind, location)


@pytest.mark.parametrize(
    ("source", "start"),
    [("libcamera:", "libcamerasrc !"), ("csi:1", "nvarguscamerasrc sensor-id=1 !")],
)
def test_board_cameras_become_pipelines(source, start):
    pipeline = parse_address(source, size=(640, 480)).location
    assert pipeline.startswith(start)
    assert "width=640,height=480" in pipeline


def test_an_ambiguous_login_is_refused():
    with pytest.raises(InputError, match="write each other @ as %40"):
        parse_address("rtsp://me:p@ss/word@cam/main")


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="%/?\0"), min_size=1))
def test_a_password_as_typed_reaches_the_camera_and_is_never_shown(password):
    address = parse_address(f"rtsp://admin:{password}@camera:554/main")
    parts = urlsplit(address.location)
    assert (unquote(parts.password), parts.hostname, parts.path) == (password, "camera", "/main")
    assert str(address) == "rtsp://***@camera:554/main"
