"""One incident: the evidence for it, and how it reads as an event or a stored record."""

import math
import uuid
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

from edge.findings import Finding, Origin, Severity
from edge.names import spelled_as

SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
PERSON_DOWN = ("fall", "down")
DRILL = "drill"

Condition = tuple[Origin, str, str]


def condition_of(origin: Origin, finding: Finding) -> Condition:
    return origin, finding.type, finding.key


def gravest(*severities: Severity) -> Severity:
    return max(severities, key=SEVERITIES.index)


def is_alarm(incident: dict[str, Any]) -> bool:
    """Whether an event, or an incident in `health`, asks for someone's attention."""
    return incident["severity"] != "info" or incident["type"] == "fault"


@dataclass
class Evidence:
    """The latest word of one sensor on an incident."""

    origin: Origin
    finding: Finding
    time: str
    open: bool = True

    @property
    def condition(self) -> Condition:
        return condition_of(self.origin, self.finding)

    def describe(self) -> dict[str, Any]:
        return {
            "source": self.origin.source,
            "kind": self.origin.kind,
            "type": self.finding.type,
            "time": self.time,
            "confidence": round(self.finding.confidence, 3),
            "reason": str(self.finding.detail.get("reason", "")),
            "open": self.open,
        }


@dataclass
class Incident:
    evidence: list[Evidence]
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    announced: bool = False  # false while a pause holds it back
    acknowledged_by: str | None = None
    repeats: int = 0
    escalation: int = 0
    repeat_at: float = math.inf

    @property
    def first(self) -> Evidence:
        return self.evidence[0]

    @property
    def type(self) -> str:
        return self.first.finding.type

    @property
    def room(self) -> str:
        return self.first.origin.room

    @property
    def drill(self) -> bool:
        return self.first.origin.kind == "system" and self.first.origin.source == DRILL

    @property
    def cameras(self) -> list[Evidence]:
        return [each for each in self.evidence if each.origin.kind == "camera"]

    @property
    def severity(self) -> Severity:
        # Waiting makes a PIR's word no surer: alone, it keeps the severity that it was given.
        if self.escalation and self.cameras:
            return "critical"
        return gravest(*(each.finding.severity for each in self.evidence))

    @property
    def confidence(self) -> float:
        """The chance that not every sensor is wrong: agreement raises it, nothing lowers it."""
        return round(1 - math.prod(1 - each.finding.confidence for each in self.evidence), 3)

    @property
    def over(self) -> bool:
        """Cameras have the last word: a PIR neither ends what they see nor prolongs it."""
        return not any(each.open for each in self.cameras or self.evidence)

    def describe(self) -> dict[str, Any]:
        leading = (self.cameras or self.evidence)[0].finding
        return {
            "incident": self.id,
            "type": self.type,
            "severity": self.severity,
            "room": self.room,
            "source": self.first.origin.source,
            "confidence": self.confidence,
            "started": self.first.time,
            "reason": str(leading.detail.get("reason", "")),
            "detail": leading.detail,
            "evidence": [each.describe() for each in self.evidence],
            "acknowledged": self.acknowledged_by is not None,
            "acknowledged_by": self.acknowledged_by,
            "escalation": self.escalation,
            "drill": self.drill,
        }

    def to_record(self) -> dict[str, Any]:
        record = asdict(self)
        del record["repeat_at"]
        return record

    @classmethod
    def from_record(
        cls, record: dict[str, Any], now: float, wall_time: datetime, rooms: Collection[str]
    ) -> "Incident":
        """Monotonic times mean nothing after a reboot, so the wall clock dates the findings."""
        started = datetime.fromisoformat(record["evidence"][0]["time"].replace("Z", "+00:00"))
        at = now - max(0.0, (wall_time - started).total_seconds())
        evidence = [
            Evidence(
                Origin(**each["origin"] | {"room": spelled_as(each["origin"]["room"], rooms)}),
                replace(Finding(**each["finding"]), at=at),
                each["time"],
                each["open"],
            )
            for each in record["evidence"]
        ]
        return replace(cls(**record), evidence=evidence)
