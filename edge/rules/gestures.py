"""One event for each steady hand sign, and an answer when a sign was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge.errors import InputError, listed
from edge.findings import Finding
from edge.rules.base import Rule, Scene, pick_classes, plain_name
from edge.rules.settings import GestureSettings
from edge.vision.tracking import Track, Tracker

LOWERED_S = 1.0  # a sign counts again only after it was away for this long
MAX_REQUESTS = 100
NO_SIGNS = ("person", "upright", "lying", "head", "helmet")  # what the other rules look for


@dataclass
class Hold:
    since: float
    last_seen: float
    steady_s: float = 0  # frames without the sign take some away, so flicker cancels out
    reported: bool = False


@dataclass(frozen=True)
class Request:
    id: str
    sign: str
    asked: float
    deadline: float


class GestureRule(Rule):
    types = ("gesture",)

    def __init__(self, settings: GestureSettings, classes: Sequence[str]) -> None:
        self._settings = settings
        usual = [label for label in classes if plain_name(label) not in NO_SIGNS]
        self._signs = pick_classes(classes, settings.signs, "gestures.signs", usual)
        if not self._signs:
            raise InputError(f"the gestures rule needs a model of signs, not of {listed(classes)}")
        self.threshold = settings.min_score
        self._tracker = Tracker(settings.min_score, forget_s=LOWERED_S)
        self._holds: dict[str, Hold] = {}
        self._requests: list[Request] = []

    def expect(self, sign: str, now: float, deadline: float, request_id: str) -> None:
        known = {plain_name(label): label for label in self._signs}
        if plain_name(sign) not in known:
            raise InputError(f"unknown sign {sign!r}: expected {listed(sorted(self._signs))}")
        if len(self._requests) >= MAX_REQUESTS:
            raise InputError(f"{MAX_REQUESTS} signs are being expected already")
        self._requests.append(Request(request_id, known[plain_name(sign)], now, deadline))
        self.alert = True

    def update(self, scene: Scene) -> list[Finding]:
        findings = self.tick(scene.now)
        self.tracks = self._tracker.update(scene.now, scene.only(self._signs, self.threshold))
        shown = {track.label: track for track in self.tracks if scene.may_alarm(track.box)}
        for sign, hold in list(self._holds.items()):
            hold.steady_s += scene.step if sign in shown else -scene.step
            lowered = (
                scene.now - hold.last_seen > LOWERED_S if hold.reported else hold.steady_s <= 0
            )
            if lowered and sign not in shown:
                del self._holds[sign]
        for sign, track in shown.items():
            hold = self._holds.setdefault(sign, Hold(scene.now, scene.now))
            hold.last_seen = scene.now
            track.note = "steady" if hold.reported else ""
            if hold.reported or hold.steady_s >= self._settings.hold_s:
                findings += self._steady(scene, track, hold)
        self.alert = bool(self._requests) or any(not h.reported for h in self._holds.values())
        return findings

    def tick(self, now: float) -> list[Finding]:
        late = [request for request in self._requests if now > request.deadline]
        return [self._answer(request, "missed", request.deadline) for request in late]

    def _steady(self, scene: Scene, track: Track, hold: Hold) -> list[Finding]:
        fresh, hold.reported = not hold.reported, True
        wanted = next((r for r in self._requests if r.sign == track.label), None)
        # A sign that was up before the request has to stay up, and cannot be a wrong answer.
        if wanted and (fresh or scene.now - wanted.asked >= self._settings.hold_s):
            return [self._answer(wanted, "done", scene.now, track)]
        if not fresh:
            return []
        if self._requests and hold.since >= self._requests[0].asked:
            return [self._answer(self._requests[0], "wrong", scene.now, track)]
        detail = {"sign": track.label, "reason": f"{track.label} held steady"}
        return [Finding("gesture", "moment", scene.now, track.label, "info", track.score, detail)]

    def _answer(
        self, request: Request, result: str, at: float, shown: Track | None = None
    ) -> Finding:
        self._requests.remove(request)
        sign = shown.label if shown else None
        detail = {
            "sign": sign,
            "expected": request.sign,
            "result": result,
            "request": request.id,
            "reason": f"expected {request.sign}, saw {sign or 'no sign in time'}",
        }
        confidence = shown.score if shown else 1.0
        if result == "done":
            return Finding("gesture", "moment", at, request.sign, "info", confidence, detail)
        return Finding("gesture", "moment", at, request.sign, "warning", confidence, detail)
