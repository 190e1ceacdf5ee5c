"""Live sources, against real servers."""

import base64
import itertools
import os
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import cv2
import numpy as np
import psutil
import pytest

from benchmarks.faults.broker import free_port
from benchmarks.faults.cameras import (
    FPS,
    PASSWORD,
    PIPELINE,
    USER,
    RtspCameras,
    cut_short,
    encode,
    join_frames,
    split_frames,
    starting_at,
    with_noise,
)
from benchmarks.faults.mjpeg import MjpegCameras, to_jpegs
from edge.errors import InputError
from edge.vision import capture as capture_module
from edge.vision import capture_process
from edge.vision.address import parse_address
from edge.vision.capture import Capture
from edge.vision.sources import read_frames
from tests.support.clips import ROOM
from tests.support.common import wait_for

# Lower, narrower only, and higher: OpenCV garbles each of these in another way.
SHAPES = [(96, 128, 3), (64, 96, 3), (64, 80, 3), (128, 80, 3)]


def grey(shape=SHAPES[0]):
    return np.full(shape, 90, np.uint8)


@contextmanager
def capturing(source):
    frames = []
    capture = Capture("a", parse_address(source), lambda glimpse: frames.append(glimpse.fetch()))
    capture.start()
    try:
        yield capture, frames
    finally:
        capture.stop()


def is_alike(image, other):
    return image.shape == other.shape and np.allclose(image, other, atol=4)


def follows_each_size(source, show):
    with capturing(source) as (_, frames):
        for shape in SHAPES:
            show(image := grey(shape))
            wait_for(lambda image=image: frames and is_alike(frames[-1].image, image), 60)


def test_mjpeg_is_followed_to_each_new_size_and_its_login_stays_out_of_the_log(caplog):
    with MjpegCameras({"hall": to_jpegs([grey()])}) as server, caplog.at_level("DEBUG", "edge"):
        follows_each_size(server.url("hall"), lambda image: server.show("hall", to_jpegs([image])))
    assert "changed its picture" in caplog.text
    for secret in (PASSWORD, quote(PASSWORD, ""), base64.b64encode(f"{USER}:{PASSWORD}".encode())):
        assert os.fsdecode(secret) not in caplog.text


def test_h265_is_followed_to_each_new_size(tmp_path):
    with RtspCameras(tmp_path, {"hall": encode([grey()] * FPS, h=265)}) as server:
        follows_each_size(
            server.url("hall"), lambda image: server.show("hall", encode([image] * FPS, h=265))
        )


def assert_only_the_broken_are_damaged(sound, broken):
    with ExitStack() as stack:
        sound, broken = (
            [stack.enter_context(capturing(url))[0] for url in urls] for urls in (sound, broken)
        )
        for capture in broken:
            wait_for(lambda capture=capture: capture.damage.damaged(time.monotonic()), 60)
        for capture in sound:
            wait_for(lambda capture=capture: capture.decoded > 6 * FPS, 60)
            assert not capture.damage.damaged(time.monotonic())


def test_junk_and_pictures_cut_short_are_damage_even_if_only_in_key_frames(tmp_path):
    room = with_noise(cv2.resize(ROOM, (640, 360)), seconds=4)
    h264, h265 = encode(room, "-crf 18", key_s=4), encode(room, "-crf 18", h=265)
    random = np.random.default_rng(0)
    junk = [
        frame[: len(frame) * 3 // 4] + bytes(random.integers(4, 256, len(frame) // 4, np.uint8))
        for frame in split_frames(h265)
    ]
    broken = {
        "junk": join_frames(junk, 265),
        "cut264": cut_short(h264, lambda number: number == 0),
        "cut265": cut_short(h265, lambda number: number % FPS == 0),
    }
    sound = {"whole264": h264, "whole265": h265}
    with RtspCameras(tmp_path, sound | broken) as server:
        assert_only_the_broken_are_damaged(map(server.url, sound), map(server.url, broken))


@pytest.mark.parametrize("bar", [0, 40])
def test_mjpeg_that_loses_the_floor_is_damage_and_a_few_lost_bytes_are_not(bar):
    jpegs = to_jpegs(np.pad(each, [(bar, bar), (0, 0), (0, 0)]) for each in with_noise(ROOM))
    clips = {"tail": [each[:-8] for each in jpegs], "half": [e[: len(e) // 2] for e in jpegs]}
    with MjpegCameras(clips) as server:
        assert_only_the_broken_are_damaged([server.url("tail")], [server.url("half")])


def test_a_camera_that_restarts_the_decoder_at_each_key_frame_is_reconnected_once(tmp_path, caplog):
    clips = [encode([grey()] * FPS, f"-crf {crf}", h=265) for crf in (23, 0)]
    # The level, which is in the stream's headers and says nothing about the picture.
    clips[1] = clips[1].replace(b"\0\0\3\0\0\3\0\x1e", b"\0\0\3\0\0\3\0\x3c")
    with (
        RtspCameras(tmp_path, {"hall": b"".join(clips)}) as server,
        capturing(server.url("hall")) as (capture, _),
    ):
        wait_for(lambda: "changed its picture format" in caplog.text, 60)
        wait_for(lambda: not capture.problem, 60)
        before = capture.decoded
        wait_for(lambda: capture.decoded > before + 3 * FPS, 60)
        assert capture.log.restarted_at
    assert caplog.text.count("changed its picture format") == 1


def test_a_camera_that_restarts_the_decoder_on_each_connection_is_reconnected_once(
    monkeypatch, caplog
):
    monkeypatch.setattr(capture_module, "FROZEN_AFTER_S", 3)
    server = MjpegCameras({"hall": to_jpegs([grey()])})
    server.greeting = to_jpegs([grey()[..., 0]] * 3)  # another pixel format, at the same size
    with server, capturing(server.url("hall")) as (capture, frames):
        wait_for(lambda: "changed its picture format" in caplog.text, 60)
        wait_for(lambda: not capture.problem and capture.log.restarted_at, 60)
        since = capture.log.restarted_at
        wait_for(lambda: frames[-1].time > since + 4, 60)
    assert caplog.text.count("changed its picture format") == 1


def test_a_packet_that_cannot_be_decoded_costs_no_reconnection(caplog):
    good = to_jpegs([grey()])[0]
    with (
        MjpegCameras({"hall": [good] * 9 + [good[:100]]}) as server,
        capturing(server.url("hall")) as (capture, _),
    ):
        wait_for(lambda: capture.decoded > 25, 60)
    assert not caplog.text


def test_a_camera_that_keeps_dropping_out_is_unsteady_until_it_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(capture_module, "STEADY_AFTER_S", 60)
    with (
        RtspCameras(tmp_path, {"hall": encode([grey()] * FPS)}) as server,
        capturing(server.url("hall")) as (capture, _),
    ):
        for _ in range(2):
            wait_for(lambda: capture.decoded and not capture.problem, 60)
            assert not capture.unsteady
            server.stop()
            wait_for(lambda: capture.problem)
            server.start()
        wait_for(lambda: not capture.problem, 60)
        assert capture.unsteady
        monkeypatch.setattr(capture_module, "STEADY_AFTER_S", 1)
        wait_for(lambda: not capture.unsteady)


def test_h265_is_joined_long_before_its_next_key_frame(tmp_path, caplog):
    clip = starting_at(encode([grey()] * 10 * FPS, h=265, key_s=10), time.monotonic() + 8)
    server = RtspCameras(tmp_path, {"hall": clip})
    with server, capturing(server.url("hall")) as (_, seen):
        wait_for(lambda: seen and is_alike(seen[-1].image, grey()), 90)
    assert "crashed" not in caplog.text


def test_a_key_frame_is_shown_as_it_was_even_if_it_falls_between_glimpses(tmp_path):
    clip = encode([grey()] + [grey() + 100] * (FPS - 1))
    glimpses = []
    with RtspCameras(tmp_path, {"hall": clip}) as server:
        capture = Capture("a", parse_address(server.url("hall")), glimpses.append)
        capture.interval = 0.7
        capture.start()
        try:
            late = wait_for(
                lambda: [g for g in glimpses if g.key_frame is not None and g.thumbnail.min() > 150]
            )
        finally:
            capture.stop()
    assert late[0].key_frame.mean() == pytest.approx(90, abs=4)


def test_a_second_video_track_is_no_change_of_size(tmp_path):
    """As in a recording with a front and a rear view."""
    tracks = "-f lavfi -i testsrc=s=128x96:d=0.4 -f lavfi -i testsrc=s=64x48:d=0.4 -map 0 -map 1"
    video = tmp_path / "both.mp4"
    subprocess.run(["ffmpeg", "-v", "error", *tracks.split(), "-c:v", "libx264", video], check=True)
    with capturing(str(video)) as (capture, frames):
        wait_for(lambda: capture.ended, 60)
    assert not capture.problem
    assert frames[0].image.shape == (96, 128, 3)


def test_rtmp_without_sound_plays_on_its_first_connection():
    url = f"rtmp://127.0.0.1:{free_port()}/live/hall"
    once = f"ffmpeg -v quiet -nostdin -re -f lavfi -i testsrc=r={FPS},noise=alls=20:allf=t"
    once += f" -pix_fmt yuv420p -c:v libx264 -preset ultrafast -g {FPS} -f flv -listen 1 {url}"
    with subprocess.Popen(once.split()) as server, capturing(url) as (capture, _):
        try:
            wait_for(lambda: capture.decoded > 14 * FPS, 60)  # past the network's timeout
        finally:
            server.kill()


def test_a_slow_reader_of_rtsp_gets_the_newest_frame(tmp_path):
    with (
        RtspCameras(tmp_path, {"hall": encode([grey()] * FPS)}) as server,
        closing(read_frames(server.url("hall"))) as frames,
    ):
        before = next(frames)
        time.sleep(3)
        after = next(frames)
    assert after.index - before.index > FPS


def test_rtsp_that_decodes_too_slowly_starts_afresh_rather_than_fall_behind(monkeypatch):
    clock = itertools.count(step=0.2)
    monkeypatch.setattr(capture_process, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    address = parse_address("rtsp://127.0.0.1/hall")
    assert len(list(capture_process._arrivals(np.arange(1000) * 0.2, address))) == 1000
    with pytest.raises(InputError, match="4 s behind"):
        list(capture_process._arrivals(np.arange(50) * 0.1, address))
    # A pipeline's stamps only count frames, and a camera may send fewer than it declares.
    pipeline = parse_address("gst:rtspsrc location=rtsp://127.0.0.1/hall ! decodebin")
    assert len(list(capture_process._arrivals(np.arange(50) * 0.1, pipeline))) == 50


def test_a_camera_that_hangs_inside_open_is_given_up_and_opened_again(tmp_path, monkeypatch):
    with RtspCameras(tmp_path, {"hall": encode([grey()] * FPS)}) as server:
        server.hang()
        monkeypatch.setattr(capture_module, "OPEN_LIMIT_S", 1)
        with capturing(server.url("hall")) as (capture, frames):
            wait_for(lambda: "sent no picture" in capture.problem)
            monkeypatch.undo()
            server.hang(False)
            wait_for(lambda: frames, 60)


def test_retrying_an_absent_camera_never_ends_and_leaks_nothing(monkeypatch):
    monkeypatch.setattr(capture_module, "RETRY_DELAYS_S", (0, 0))
    us, between_tries = psutil.Process(), []
    monkeypatch.setattr(
        Capture, "_note_failure", lambda *_: between_tries.append((us.num_fds(), us.children()))
    )
    with capturing(f"rtsp://127.0.0.1:{free_port()}/absent"):
        wait_for(lambda: len(between_tries) >= 6, 60)
    (descriptors, children), (later_descriptors, later_children) = between_tries[:6:5]
    assert later_descriptors <= descriptors
    assert set(later_children) <= set(children)


def test_a_gstreamer_pipeline_is_a_camera():
    pipeline = "gst:videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=48"
    with closing(read_frames(pipeline, rotate=90)) as frames:
        image = next(frames).image
    assert image.shape == (64, 48, 3)
    assert image.mean(axis=(0, 1)) == pytest.approx([0, 0, 255], abs=8)


@pytest.mark.parametrize(("size", "shape"), [((480, 854), (480, 856)), ((241, 321), (240, 320))])
def test_a_pipeline_of_an_awkward_size_is_not_garbled(size, shape):
    bars = "gst:videotestsrc is-live=true pattern=smpte75 ! video/x-raw,height={},width={}"
    with closing(read_frames(bars.format(*size))) as frames:
        image = next(frames).image
    assert image.shape[:2] == shape
    assert is_alike(image[2], image[100])


def test_a_pipeline_takes_a_password_as_it_is_typed(tmp_path):
    with (
        RtspCameras(tmp_path, {"hall": encode([grey()] * FPS)}) as server,
        capturing(PIPELINE.format(server.url("hall"))) as (_, seen),
    ):
        assert is_alike(wait_for(lambda: seen, 60)[0].image, grey())


@pytest.mark.parametrize(
    ("pipeline", "cause"), [("nosuchsrc", "no element"), ("v4l2src device='", "closing quotation")]
)
def test_a_broken_pipeline_says_why(pipeline, cause):
    with pytest.raises(InputError, match=cause):
        next(read_frames(f"gst:{pipeline}"))
