import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge.errors import InputError
from edge.vision.sources import read_frames, read_image


def ffmpeg(options, path):
    subprocess.run(["ffmpeg", "-v", "error", *options.split(), path], check=True)
    return path


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    options = "-f lavfi -i testsrc=160x120:10:d=6 -pix_fmt yuv420p -movflags faststart"
    return ffmpeg(options, tmp_path_factory.mktemp("clip") / "clip.mp4")


def test_a_file_yields_every_frame_on_its_own_time_whatever_its_name(clip, tmp_path):
    frames = list(read_frames(shutil.copy(clip, tmp_path / "走廊 12:30 %d #1.MP4"), rotate=90))
    assert [frame.index for frame in frames] == list(range(60))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 10)
    assert frames[0].image.shape == (160, 120, 3)


def test_a_phones_portrait_video_is_turned_upright(clip, tmp_path):
    turned = ffmpeg(f"-i {clip} -c copy -metadata:s:v rotate=90", tmp_path / "phone.mov")
    assert next(read_frames(turned)).image.shape == (160, 120, 3)


def test_a_cut_file_is_an_error_but_a_trimmed_one_is_not(clip, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="cut short"):
        list(read_frames(tmp_path / "cut.mp4"))
    trimmed = ffmpeg(f"-ss 4 -i {clip} -c copy", tmp_path / "trimmed.mp4")
    assert len(list(read_frames(trimmed))) == 20


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [
        ("libx264", "mp4"),
        ("libx265 -x265-params repeat-headers=1:log-level=error", "mp4"),
        ("libvpx", "webm"),
        ("libvpx-vp9", "webm"),
        ("mjpeg", "avi"),
        ("mpeg4", "avi"),
        ("mpeg2video", "ts"),
    ],
)
def test_joined_recordings_are_refused_from_where_their_size_changes(tmp_path, codec, suffix):
    """The second part has other headers than the first, and only the third has another size."""
    for number, (size, aspect) in enumerate([("96x64", 1), ("96x64", 2), ("80x64", 2)]):
        source = f"-f lavfi -i testsrc={size}:10:d=1 -aspect {aspect} -pix_fmt yuv420p -strict -1"
        ffmpeg(f"{source} -c:v {codec}", tmp_path / f"{number}.{suffix}")
    (tmp_path / "parts").write_text("".join(f"file {number}.{suffix}\n" for number in range(3)))
    joined = ffmpeg(f"-f concat -i {tmp_path / 'parts'} -c copy", tmp_path / f"joined.{suffix}")
    with pytest.raises(InputError, match=r"changes its picture size at 2\.\d s"):
        list(read_frames(joined))


def test_a_named_pipe_is_read_once(clip, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["cp", clip, pipe]):
        assert len(list(read_frames(pipe))) == 60


def test_a_folder_yields_its_images_in_order(tmp_path):
    for name, shape in (("10.PNG", (4, 6, 4)), ("9.jpg", (4, 6)), (".hidden.jpg", (4, 6))):
        cv2.imwrite(str(tmp_path / name), np.zeros(shape, np.uint8))
    frames = list(read_frames(tmp_path))
    assert [(Path(f.name).name, f.image.shape) for f in frames] == [
        ("9.jpg", (4, 6, 3)),
        ("10.PNG", (4, 6, 3)),
    ]


def test_bad_images_name_their_cause(tmp_path):
    (tmp_path / "text.jpg").write_text("not a picture")
    with pytest.raises(InputError, match="not an image"):
        read_image(tmp_path / "text.jpg")
    (tmp_path / "huge.png").write_bytes(b"P5 20000 20000 255\n" + bytes(100))
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import edge.vision.sources as s; s.read_image({str(tmp_path / 'huge.png')!r})",
        ],
        capture_output=True,
        text=True,
    )
    assert "larger than the limit" in done.stderr
