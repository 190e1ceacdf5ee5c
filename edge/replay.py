"""The service's pipeline over a file: as fast as it goes, on the file's own time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from edge.delivery.incidents import Incidents
from edge.delivery.settings import AlarmSettings
from edge.findings import Finding, Origin
from edge.rules.camera import CameraRules
from edge.vision.detections import Detections
from edge.vision.detector import Detector
from edge.vision.ensemble import Ensemble
from edge.vision.frame import Frame
from edge.vision.motion import MotionGate, thumbnail
from edge.vision.overlap import overlapped
from edge.vision.sources import STILLS_PER_SECOND

FILE_START = datetime(1970, 1, 1, tzinfo=timezone.utc)


class Step(NamedTuple):
    frame: Frame
    found: Detections | None  # None where the motion gate skipped the frame
    findings: list[Finding]


def with_hold(frames: Iterable[Frame], seconds: float) -> Iterator[Frame]:
    """`frames`, then the last of them again for `seconds`, at their mean rate."""
    last = None
    for last in frames:
        yield last
    if last is not None:
        period = last.time / last.index if last.index else 1 / STILLS_PER_SECOND
        for count in range(1, round(seconds / period) + 1):
            yield replace(last, time=last.time + count * period, index=last.index + count)


def watch(
    frames: Iterable[Frame], detectors: Sequence[Detector], rules: CameraRules, motion_gate: bool
) -> Iterator[Step]:
    """Frames with motion are inferred ahead, in parallel; the others only if a rule asks."""
    detector, gate = Ensemble(detectors), MotionGate()
    gated = ((f, not motion_gate or gate.passes(f.time, thumbnail(f.image))) for f in frames)

    def detect(item: tuple[Frame, bool]) -> tuple[Frame, Detections | None]:
        frame, wanted = item
        return frame, detector.detect(frame.image) if wanted else None

    for frame, found in overlapped(detect, gated, detectors[0].workers):
        if found is None and rules.alert:
            found = detector.detect(frame.image)
        findings = [] if found is None else rules.update(frame.time, frame.image, found)
        yield Step(frame, found, findings)


class FileEvents:
    """The incidents of one file. Event times count from the start of 1970."""

    def __init__(self, origin: Origin, alarms: AlarmSettings | None = None) -> None:
        self._origin = origin
        self._raised: list[dict[str, Any]] = []
        self.incidents = Incidents(
            "replay", self._raised.append, lambda at: FILE_START + timedelta(seconds=at), alarms
        )

    def advance(self, now: float, findings: Iterable[Finding]) -> list[dict[str, Any]]:
        """The events raised at `now`, in seconds from the file's start."""
        for finding in findings:
            self.incidents.report(self._origin, finding)
        self.incidents.tick(now)
        events = [event | {"raised_s": round(now, 3)} for event in self._raised]
        self._raised.clear()
        return events
