"""Plays clips through `replay`'s pipeline, under different conditions."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from benchmarks.falls.clips import Clip
from edge.findings import Origin
from edge.replay import FileEvents, watch, with_hold
from edge.rules.camera import CameraRules
from edge.rules.fall import FallRule
from edge.rules.settings import FallSettings, RuleSettings
from edge.vision.detections import Detections
from edge.vision.detector import Detector
from edge.vision.frame import Frame
from edge.vision.sources import read_frames


def _portrait(image: np.ndarray) -> np.ndarray:
    bar = max(image.shape[1] * 16 // 9 - image.shape[0], 0) // 2
    return cv2.copyMakeBorder(image, bar, bar, 0, 0, cv2.BORDER_CONSTANT)


COPIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "original": lambda image: image,
    "mirrored": lambda image: cv2.flip(image, 1),
    "dimmed": lambda image: cv2.convertScaleAbs(image, alpha=0.35),
    "portrait": _portrait,
    "floor-cut": lambda image: image[: len(image) * 7 // 8],
}


@dataclass(frozen=True)
class Condition:
    fps: float = 30
    copy: str = "original"
    settings: FallSettings = field(default_factory=FallSettings)


class RememberingDetector(Detector):
    """Infers each distinct picture once, however many conditions it appears in."""

    def __init__(self, detector: Detector) -> None:
        super().__init__(detector.bundle, detector.backend, FallRule.threshold)
        self.memory: dict[int, Detections] = {}

    def detect(self, image: np.ndarray) -> Detections:
        key = zlib.crc32(np.ascontiguousarray(image).data)
        if key not in self.memory:
            self.memory[key] = super().detect(image)
        return self.memory[key]


def alarm_times(clip: Clip, detector: Detector, condition: Condition, hold_s: float) -> list[float]:
    """When `fall` and `down` incidents were raised, in seconds from the start of the clip."""
    rules = CameraRules(RuleSettings(fall=condition.settings), detector.classes)
    events = FileEvents(Origin("benchmark", clip.path.name, "camera"))
    frames = with_hold(resampled(read_frames(clip.path), condition), hold_s)
    return [
        event["raised_s"]
        for frame, _, findings in watch(frames, [detector], rules, motion_gate=True)
        for event in events.advance(frame.time, findings)
        if event["state"] == "start"
    ]


def resampled(frames: Iterable[Frame], condition: Condition) -> Iterator[Frame]:
    last_slot, index = -1, 0
    for frame in frames:
        if (slot := math.floor(frame.time * condition.fps + 0.05)) > last_slot:
            yield replace(frame, image=COPIES[condition.copy](frame.image), index=index)
            last_slot, index = slot, index + 1
