"""What every camera rule is given, and what it must offer."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edge.errors import InputError, listed
from edge.findings import EventType, Finding
from edge.names import folded
from edge.rules.zones import Point, Zone, is_watched
from edge.vision.detections import Detections
from edge.vision.foreground import Foreground
from edge.vision.tracking import Track, box_centres

EDGE = 0.03  # a box this near the border, as a fraction of the picture, is cut by it


@dataclass(frozen=True)
class Scene:
    """One frame as a rule sees it."""

    now: float
    step: float  # seconds for which this frame is evidence
    width: int
    height: int
    detections: Detections
    zones: Collection[Zone]
    armed: bool  # false outside the schedule: nothing starts, but what is open may end
    foreground: Foreground  # blind unless the camera has the fall rule

    def only(self, labels: Collection[str], min_score: float) -> Detections:
        wanted = np.array([label in labels for label in self.detections.labels], dtype=bool)
        return self.detections[wanted & (self.detections.scores >= min_score)]

    def may_alarm(self, box: np.ndarray) -> bool:
        return self.armed and is_watched(self.zones, *self._centre(box))

    def is_resting_place(self, box: np.ndarray) -> bool:
        return any(zone.kind == "rest" and zone.contains(*self._centre(box)) for zone in self.zones)

    def fractions(self, box: np.ndarray) -> list[float]:
        """A box as events give it, independent of the stream's resolution."""
        return (box.astype(float) / ([self.width, self.height] * 2)).round(3).tolist()

    def pixels(self, fractions: Sequence[float]) -> np.ndarray:
        return np.multiply(fractions, [self.width, self.height] * 2)

    def is_cut_at_side(self, box: np.ndarray) -> bool:
        return bool(min(box[0], self.width - box[2]) < EDGE * self.width)

    def is_cut_below(self, box: np.ndarray) -> bool:
        return bool(self.height - box[3] < EDGE * self.height)

    def _centre(self, box: np.ndarray) -> Point:
        x, y = box_centres(box)
        return float(x / self.width), float(y / self.height)


class Rule(ABC):
    """A state machine over timestamps, with no clock and no I/O."""

    types: tuple[EventType, ...]
    threshold: float  # the lowest detector score that it uses
    tracks: Sequence[Track] = ()  # to draw
    alert = False  # whether it needs every frame just now

    @abstractmethod
    def update(self, scene: Scene) -> list[Finding]: ...

    def tick(self, now: float) -> list[Finding]:
        """Meet deadlines while no frames come."""
        return []

    def resume(self, finding: Finding, now: float) -> None:  # noqa: B027
        """Take over a condition that was open before a restart."""

    def release(self, key: str) -> None:  # noqa: B027
        """Someone has resolved the incident."""


def plain_name(label: str) -> str:
    """`NO-Hardhat` and `no_hardhat` are one name. Vowel signs and emoji tell names apart."""
    text = folded(label)
    spaced = "".join(" " if unicodedata.category(sign)[0] == "P" else sign for sign in text)
    return " ".join(spaced.split()) or text


def pick_classes(
    classes: Sequence[str], configured: Sequence[str], key: str, usual: Iterable[str]
) -> set[str]:
    """The classes that the configuration names under `key`, or else those with a usual name."""
    known = {plain_name(label) for label in classes}
    for label in configured:
        if plain_name(label) not in known:
            raise InputError(f"{key}: the model has no class {label!r}, only {listed(classes)}")
    wanted = {plain_name(label) for label in configured or usual}
    return {label for label in classes if plain_name(label) in wanted}


def unused_key(taken: Collection[str], track: Track) -> str:
    """Track ids begin at 1 again after a restart, while resumed incidents keep their keys."""
    key = str(track.id)
    while key in taken:
        key += "+"
    return key
