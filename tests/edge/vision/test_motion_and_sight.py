import cv2
import numpy as np
import pytest

from edge.vision.motion import MotionGate, thumbnail
from edge.vision.sight import SightCheck
from tests.support.clips import ROOM


def noisy(image, sigma, seed):
    grain = np.random.default_rng(seed).normal(0, sigma, image.shape[:2])[..., None]
    return (image + grain).clip(0, 255).astype(np.uint8)


def passed(images):
    gate = MotionGate()
    return [gate.passes(index / 10, thumbnail(image)) for index, image in enumerate(images)]


@pytest.mark.parametrize(("light", "sigma"), [(1, 1), (1, 8), (0.1, 3)])
def test_noise_is_not_motion_and_a_frame_still_passes_each_second(light, sigma):
    assert sum(passed(noisy(ROOM * light, sigma, seed) for seed in range(60))[20:]) == 4


@pytest.mark.parametrize("light", [1, 0.1])
def test_a_small_slow_slide_is_motion_even_in_the_dark(light):
    def sliding(step):
        image = cv2.circle(ROOM.copy(), (100, 100 + step // 2), 14, (220,) * 3, cv2.FILLED)
        return noisy(image * light, 1, step)

    assert all(passed(map(sliding, range(60))))


def cause_after_15_s(image_at, key_frame_steps=4):
    check = SightCheck()
    for step in range(31):
        image = image_at(step)
        small, is_key = thumbnail(image), key_frame_steps and step % key_frame_steps == 0
        check.see(step / 2, image.shape, small, small if is_key else None)
    return check.problem and check.problem[0]


def with_clock(image, step):
    return cv2.putText(image, f"12:00:{step:02}", (4, 12), cv2.FONT_HERSHEY_PLAIN, 0.8, (255,) * 3)


HAND = np.linspace(20, 90, 320)[None, :, None] * np.ones((240, 1, 3))


@pytest.mark.parametrize(
    ("image_at", "cause"),
    [
        (lambda step: noisy(ROOM, 2, step), None),
        (lambda step: noisy(ROOM * 0.25, 2, step), None),  # dim
        (lambda step: noisy(ROOM, 2, step // 20), None),  # changes only at key frames, 10 s apart
        (lambda step: ROOM, "frozen"),
        (lambda step: with_clock(ROOM.copy(), step), "frozen"),
        (lambda step: cv2.circle(ROOM.copy(), (step * 4, 120), 3, (255,) * 3), None),  # no noise
        (lambda step: np.zeros_like(ROOM), "covered"),
        (lambda step: np.full_like(ROOM, 255), "covered"),  # dazzled
        (lambda step: noisy(HAND, 6, step), "covered"),
        (lambda step: with_clock(noisy(ROOM * 0, 3, step), step), "covered"),
        (lambda step: noisy(ROOM if step < 28 else ROOM[:100], 2, step), "resized"),
    ],
)
@pytest.mark.parametrize("key_frame_steps", [4, None])  # a pipeline reports no key frames
def test_only_a_blind_camera_has_a_problem(image_at, cause, key_frame_steps):
    assert cause_after_15_s(image_at, key_frame_steps) == cause


@pytest.mark.parametrize(
    ("between_key_frames", "cause"),
    [
        (lambda step: noisy(ROOM, 2, 0), "frozen"),  # the encoder sharpens it, and then rests
        (lambda step: noisy(ROOM, 2, step), None),
        (lambda step: cv2.circle(ROOM.copy(), (160, 120), 20, (255,) * 3, cv2.FILLED), None),
    ],
)
def test_repeated_key_frames_are_a_freeze_unless_there_is_life_between(between_key_frames, cause):
    assert cause_after_15_s(lambda step: between_key_frames(step) if step % 4 else ROOM) == cause


def test_a_covered_lens_is_not_called_frozen_first():
    check, black, causes = SightCheck(), thumbnail(np.zeros_like(ROOM)), set()
    for step in range(31):
        check.see(step / 2, ROOM.shape, black, black)
        causes.add(check.problem and check.problem[0])
    assert causes == {None, "covered"}


def test_a_clock_may_be_all_that_changes_between_a_still_rooms_key_frames():
    assert cause_after_15_s(lambda step: with_clock(ROOM.copy(), step), key_frame_steps=60) is None
