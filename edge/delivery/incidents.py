"""Findings in, events out. A pure state machine: it has no clock, thread or file of its own."""

import math
import uuid
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from edge.delivery.incident import (
    DRILL,
    PERSON_DOWN,
    SEVERITIES,
    Condition,
    Evidence,
    Incident,
    condition_of,
    gravest,
)
from edge.delivery.pauses import PAUSABLE, Pauses
from edge.delivery.payloads import plain
from edge.delivery.settings import AlarmSettings
from edge.findings import Finding, Origin, Report

DRILL_S = 60.0
# `down` is raised only after a long wait, so it trails the fall that another sensor saw.
DOWN_FUSION_S = 120.0


class Incidents:
    """Gives each real event one `start`, then `update`s, then one `end`.

    `keep(id, record)` hears of every change to an open incident, with None once it has ended.
    `release` hears of each condition that ended without its sensor's word.
    """

    def __init__(
        self,
        device: str,
        emit: Callable[[dict], None],
        to_time: Callable[[float], datetime],
        settings: AlarmSettings | None = None,
        *,
        keep: Callable[[str, dict | None], None] = lambda *_: None,
        release: Report = lambda *_: None,
    ) -> None:
        self._device = device
        self._emit = emit
        self._to_time = to_time
        self._settings = settings or AlarmSettings()
        self._keep = keep
        self._release = release
        self._open: dict[str, Incident] = {}
        self._by_condition: dict[Condition, tuple[Incident, Evidence]] = {}
        self.pauses = Pauses(self._settings.max_pause_minutes)

    def report(self, origin: Origin, finding: Finding) -> None:
        confidence = min(1.0, max(0.0, float(finding.confidence)))
        finding = replace(
            finding, at=float(finding.at), confidence=confidence, detail=plain(finding.detail)
        )
        known = self._by_condition.get(condition_of(origin, finding))
        if finding.state == "moment":
            moment = Incident([self._evidence(origin, finding, still_open=False)])
            if not self._paused(moment, finding.at):
                self._publish(moment, "start", "detected", finding.at)
        elif known and finding.state == "end":
            self._clear(*known, finding)
        elif known:
            self._revise(*known, finding)
        elif finding.state == "start":
            self._begin(self._evidence(origin, finding))

    def tick(self, now: float) -> None:
        for incident in list(self._open.values()):
            if incident.drill and now - incident.first.finding.at >= DRILL_S:
                self._end(incident, "cleared", now, reason="the drill is over")
            elif not incident.announced and not self._paused(incident, now):
                self._announce(incident, "unpaused", now)
            elif now >= incident.repeat_at:
                self._repeat(incident, now)

    def acknowledge(self, incident_id: str, by: str, now: float) -> None:
        """Stop the repeats, and leave the incident open."""
        incident = self._open[incident_id]
        if incident.acknowledged_by is None:
            incident.acknowledged_by = by
            incident.repeat_at = math.inf
            self._update(incident, "acknowledged", now, by=by)

    def resolve(self, incident_id: str, by: str, now: float) -> None:
        self._end(self._open[incident_id], "resolved", now, by=by, reason=f"resolved by {by}")

    def drill(self, room: str, by: str, now: float) -> str:
        """Raise a fall that is marked as a drill and ends by itself; returns its incident."""
        detail = {"reason": f"DRILL, not a real alarm; started by {by}"}
        finding = Finding("fall", "start", now, uuid.uuid4().hex, "critical", detail=detail)
        return self._begin(self._evidence(Origin(room, DRILL, "system"), finding)).id

    def restore(
        self, records: Iterable[dict], now: float, rooms: Collection[str], late: bool = False
    ) -> None:
        """Reopen what `keep` was told before a restart, in `rooms` as they are spelled now.

        If they come `late`, the sensors have raised anew what is still true and will end none of
        these. Then only falls stay open, for a person to resolve.
        """
        for record in records:
            incident = Incident.from_record(record, now, self._to_time(now), rooms)
            self._open[incident.id] = incident
            if late and incident.type not in PERSON_DOWN:
                self._end(incident, "cleared", now, reason="its disk was away at the last start")
                continue
            for evidence in incident.evidence:
                if late:  # the sensors do not know its key, and may give that to a new fall
                    evidence.finding = replace(evidence.finding, key=incident.id)
                if evidence.open:
                    self._by_condition.setdefault(evidence.condition, (incident, evidence))
            if incident.announced:
                self._schedule(incident, now)
                self._update(incident, "resumed", now)

    def open_findings(self) -> list[tuple[Origin, Finding]]:
        return [(each.origin, each.finding) for _, each in self._by_condition.values()]

    def is_open(self, incident_id: str) -> bool:
        return incident_id in self._open and self._open[incident_id].announced

    def describe(self) -> list[dict[str, Any]]:
        """The open incidents, gravest first and then oldest first."""
        announced = [incident for incident in self._open.values() if incident.announced]
        announced.sort(key=lambda incident: -SEVERITIES.index(incident.severity))
        return [incident.describe() for incident in announced]

    def timestamp(self, at: float) -> str:
        return self._to_time(at).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def _evidence(self, origin: Origin, finding: Finding, still_open: bool = True) -> Evidence:
        return Evidence(origin, finding, self.timestamp(finding.at), still_open)

    def _paused(self, incident: Incident, now: float) -> bool:
        asked_for = incident.drill or "request" in incident.first.finding.detail
        return incident.type in PAUSABLE and not asked_for and self.pauses.cover(incident.room, now)

    def _begin(self, evidence: Evidence) -> Incident:
        at = evidence.finding.at
        if incident := self._seen_by_another_sensor(evidence):
            incident.evidence.append(evidence)
            if evidence.origin.kind == "camera" and incident.acknowledged_by is not None:
                # It may be someone else, of whom the person who acknowledged knows nothing.
                incident.acknowledged_by = None
                self._schedule(incident, at)
            self._update(incident, "evidence", at)
        else:
            incident = Incident([evidence])
            self._open[incident.id] = incident
            if self._paused(incident, at):
                self._keep(incident.id, incident.to_record())
            else:
                self._announce(incident, "detected", at)
        self._by_condition[evidence.condition] = (incident, evidence)
        return incident

    def _seen_by_another_sensor(self, new: Evidence) -> Incident | None:
        """A sensor counts once in an incident, so its second person gets a second incident."""
        if new.finding.type not in PERSON_DOWN or new.origin.kind == "system":
            return None

        def gap(incident: Incident) -> float:
            return abs(new.finding.at - incident.first.finding.at)

        window = DOWN_FUSION_S if new.finding.type == "down" else self._settings.fusion_s
        candidates = [
            incident
            for incident in self._open.values()
            if incident.type in PERSON_DOWN
            and incident.room == new.origin.room
            and not incident.drill
            and gap(incident) <= window
            and all(each.origin != new.origin for each in incident.evidence)
        ]
        return min(candidates, key=gap, default=None)

    def _revise(self, incident: Incident, evidence: Evidence, finding: Finding) -> None:
        old = evidence.finding
        if incident.type in PERSON_DOWN:
            finding = replace(finding, severity=gravest(old.severity, finding.severity))
        evidence.finding = replace(finding, at=old.at, state=old.state)
        if evidence.finding == old:
            return
        if finding.state == "start" and incident.type in PERSON_DOWN:
            # Its sensor has lost the thread: this may be a new fall.
            incident.acknowledged_by = None
        if incident.announced and (finding.state == "start" or finding.severity != old.severity):
            self._schedule(incident, finding.at)
        self._update(incident, "changed", finding.at)

    def _clear(self, incident: Incident, evidence: Evidence, finding: Finding) -> None:
        evidence.open = False
        del self._by_condition[evidence.condition]
        if incident.over:
            reason = str(finding.detail.get("reason", ""))
            detail = {**evidence.finding.detail, "reason": reason, **finding.detail}
            self._end(incident, "cleared", finding.at, reason=reason, detail=detail)
        else:
            self._update(incident, "evidence", finding.at)

    def _announce(self, incident: Incident, cause: str, at: float) -> None:
        incident.announced = True
        self._schedule(incident, at)
        self._keep(incident.id, incident.to_record())
        self._publish(incident, "start", cause, at)

    def _schedule(self, incident: Incident, now: float) -> None:
        if incident.acknowledged_by is not None:
            incident.repeat_at = math.inf
        elif incident.type in PERSON_DOWN:
            incident.repeat_at = now + self._settings.repeat_s
        else:
            routine = incident.severity == "info"
            incident.repeat_at = math.inf if routine else now + self._settings.remind_s

    def _repeat(self, incident: Incident, now: float) -> None:
        # Counting repeats rather than reading a clock carries the escalation across restarts.
        incident.repeats += 1
        waited = incident.repeats * self._settings.repeat_s
        due = waited >= (incident.escalation + 1) * self._settings.escalate_s
        escalates = due and incident.type in PERSON_DOWN
        incident.escalation += escalates
        self._schedule(incident, now)
        self._update(incident, "escalated" if escalates else "repeat", now)

    def _update(self, incident: Incident, cause: str, at: float, **extra: Any) -> None:
        self._keep(incident.id, incident.to_record())
        if incident.announced:
            self._publish(incident, "update", cause, at, **extra)

    def _end(self, incident: Incident, cause: str, at: float, **extra: Any) -> None:
        del self._open[incident.id]
        for evidence in incident.evidence:
            holder, _ = self._by_condition.get(evidence.condition, (None, None))
            evidence.open = False
            if holder is incident:
                del self._by_condition[evidence.condition]
                self._release(evidence.origin, evidence.finding)
        self._keep(incident.id, None)
        if incident.announced:
            self._publish(incident, "end", cause, at, **extra)

    def _publish(self, incident: Incident, state: str, cause: str, at: float, **extra: Any) -> None:
        head = {
            "id": uuid.uuid4().hex,
            "type": incident.type,
            "state": state,
            "cause": cause,
            "time": self.timestamp(at),
            "device": self._device,
        }
        self._emit(head | incident.describe() | extra)
