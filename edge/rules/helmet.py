"""One `no_helmet` incident for each person who stays bare-headed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.errors import InputError, listed
from edge.findings import Finding
from edge.rules.base import Rule, Scene, pick_classes, unused_key
from edge.rules.settings import HelmetSettings
from edge.vision.tracking import Track, Tracker, box_centres, box_lengths

BARE = ("head", "bare head", "no helmet", "nohelmet", "without helmet", "no hardhat", "no hard hat")
HELMET = ("helmet", "with helmet", "hat", "hardhat", "hard hat", "safety helmet")
HELMET_ON_S = 1.0


@dataclass
class Head:
    """Evidence in seconds. A frame of the other kind takes some away: flicker cancels out."""

    bare_s: float = 0
    covered_s: float = 0
    resolved: bool = False


@dataclass
class Violation:
    last_seen: float
    track: Track | None  # none after a restart


class HelmetRule(Rule):
    types = ("no_helmet",)

    def __init__(self, settings: HelmetSettings, classes: Sequence[str]) -> None:
        self._settings = settings
        # The Safety Helmet Wearing Dataset calls a bare head "person", and four helmets "dog".
        usual = ("person",) if set(classes) - {"dog"} == {"hat", "person"} else BARE
        self._bare = pick_classes(classes, settings.bare_classes, "helmet.bare_classes", usual)
        covered = pick_classes(classes, settings.helmet_classes, "helmet.helmet_classes", HELMET)
        if not self._bare or not covered:
            raise InputError(
                "the helmet rule needs one class for bare heads and one for helmets, but the model "
                f"has {listed(classes)}: use the built-in helmet model, or name them in "
                "helmet.bare_classes and helmet.helmet_classes"
            )
        self._labels = self._bare | covered
        self.threshold = settings.min_score / 2
        self._tracker = Tracker(settings.min_score, forget_s=2)
        self._heads: dict[Track, Head] = {}
        self._open: dict[str, Violation] = {}

    def update(self, scene: Scene) -> list[Finding]:
        self.tracks = self._tracker.update(scene.now, scene.only(self._labels, self.threshold))
        self._heads = {track: self._heads.get(track, Head()) for track in self._tracker.tracks}
        for track in self.tracks:
            self._weigh(track, scene.step if track.first_seen < scene.now else 0)
        self.alert = False
        findings = [finding for track in self.tracks if (finding := self._judge(scene, track))]
        for key, violation in list(self._open.items()):
            if scene.now - violation.last_seen > self._settings.gone_s:
                findings.append(self._end(scene.now, key, "left the view"))
        for track in self.tracks:
            track.alarmed = any(violation.track is track for violation in self._open.values())
        return findings

    def resume(self, finding: Finding, now: float) -> None:
        self._open[finding.key] = Violation(now, None)

    def release(self, key: str) -> None:
        violation = self._open.pop(key, None)
        if violation and violation.track in self._heads:
            self._heads[violation.track].resolved = True

    def _weigh(self, track: Track, step: float) -> None:
        head = self._heads[track]
        if box_lengths(track.box) < self._settings.min_head_px:
            track.note = "too small to judge"
            return
        bare = track.label in self._bare
        if bare and track.score < self._settings.min_score:
            return
        signed = step if bare else -step
        head.bare_s = float(np.clip(head.bare_s + signed, 0, self._settings.dwell_s + 1e-3))
        head.covered_s = float(np.clip(head.covered_s - signed, 0, HELMET_ON_S))
        track.note = f"bare for {head.bare_s:.1f} s" if bare else ""

    def _judge(self, scene: Scene, track: Track) -> Finding | None:
        head = self._heads[track]
        key = next((key for key, known in self._open.items() if known.track is track), None)
        if key is not None:
            self._open[key].last_seen = scene.now
        if head.covered_s >= HELMET_ON_S:
            head.bare_s, head.resolved = 0, False
            return None if key is None else self._end(scene.now, key, "helmet on")
        if key is not None:
            track.note = "no helmet"
        elif head.bare_s > 0 and not head.resolved and scene.may_alarm(track.box):
            if lost := self._lost_near(scene, track):
                lost.track, lost.last_seen = track, scene.now
            elif head.bare_s > self._settings.dwell_s:
                return self._start(scene, track)
            else:
                self.alert |= head.bare_s > self._settings.dwell_s - 2
        return None

    def _lost_near(self, scene: Scene, track: Track) -> Violation | None:
        """An open incident whose person this probably is, back from behind something."""
        for violation in self._open.values():
            if violation.track is None:
                return violation
            if violation.track.last_seen < track.first_seen:
                walked = np.linalg.norm(box_centres(track.box) - box_centres(violation.track.box))
                away_s = track.first_seen - violation.track.last_seen
                if walked / box_lengths(track.box) < 2 + 5 * away_s:  # head lengths at a walk
                    return violation
        return None

    def _start(self, scene: Scene, track: Track) -> Finding:
        key = unused_key(self._open, track)
        self._open[key] = Violation(scene.now, track)
        detail = {
            "reason": f"bare head for {self._settings.dwell_s:g} s",
            "box": scene.fractions(track.box),
        }
        return Finding("no_helmet", "start", scene.now, key, "warning", track.score, detail)

    def _end(self, now: float, key: str, reason: str) -> Finding:
        del self._open[key]
        return Finding("no_helmet", "end", now, key, detail={"reason": reason})
