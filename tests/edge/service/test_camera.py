"""One camera's choices, fed by hand: which pictures it pays for, and which fault it names."""

import time
from types import SimpleNamespace

import pytest

from edge.config import CameraSettings
from edge.findings import Origin
from edge.service.camera import Camera
from edge.vision.capture import Glimpse
from edge.vision.motion import QUIET_LOOK_INTERVAL_S, thumbnail
from tests.support.clips import ROOM


@pytest.fixture
def rig():
    model = SimpleNamespace(
        classes=["person"], keep_scores_from=lambda _: None, detector=None, problem=None
    )
    offered, findings = [], []
    camera = Camera(
        Origin("hall", "a", "camera"),
        CameraSettings(source="rtsp://127.0.0.1/never-opened"),
        [model],
        SimpleNamespace(offer=lambda _, frame: offered.append(frame)),
        None,
        lambda _, finding: findings.append(finding),
    )

    def show(at, image=ROOM):
        camera._on_glimpse(Glimpse(at, image.shape, thumbnail(image), None, lambda: at))

    def load():
        model.detector = object()
        camera.watch_when_ready()

    return SimpleNamespace(camera=camera, show=show, load=load, offered=offered, findings=findings)


def test_an_empty_room_is_inferred_once_a_second_and_at_once_when_something_moves(rig):
    rig.load()
    for step in range(25):
        rig.show(step / 4)
    assert [at for at in rig.offered if at > 1.5] == [2.5, 3.5, 4.5, 5.5]
    assert rig.camera.capture.interval == QUIET_LOOK_INTERVAL_S
    rig.show(6.25, ROOM[::-1])
    assert rig.offered[-1] == 6.25
    assert rig.camera.capture.interval == 1 / rig.camera.settings.max_fps


def test_pictures_that_no_model_is_ready_for_are_a_fault(rig):
    rig.show(0)
    rig.camera.check(time.monotonic() + 11)
    assert not rig.offered
    assert [finding.detail["problem"] for finding in rig.findings] == ["inference"]


def test_a_silent_camera_is_a_fault_however_late_its_model_loads(rig):
    rig.camera._arrived_at -= 11
    rig.load()
    rig.camera.check(time.monotonic())
    assert [finding.detail["problem"] for finding in rig.findings] == ["no_picture"]
