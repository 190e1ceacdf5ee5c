"""One camera in the service: from its frames to findings, and a fault whenever it cannot see."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np

from edge.config import CameraSettings
from edge.findings import Finding, Origin, ReportMany
from edge.rules.camera import CameraRules
from edge.service.evidence import Recorder
from edge.service.fault import Fault
from edge.service.model import Model
from edge.service.rates import Rates
from edge.service.scheduler import Scheduler
from edge.vision.annotate import annotate
from edge.vision.capture import Capture, Glimpse
from edge.vision.detections import Detections
from edge.vision.ensemble import Ensemble
from edge.vision.frame import Frame
from edge.vision.motion import QUIET_LOOK_INTERVAL_S, MotionGate
from edge.vision.sight import SightCheck

log = logging.getLogger(__name__)

BLIND_AFTER_S = 10.0
_BLIND_AFTER_ERROR_S = 4.0
_SLOW_FOR_S = 9.0
_LEAST_INFERRED_FPS = 0.7  # a quiet room is inferred once a second
_LEAST_FPS_FOR_FALLS = 2.0


class Camera:
    def __init__(
        self,
        origin: Origin,
        settings: CameraSettings,
        models: Sequence[Model],
        scheduler: Scheduler,
        recorder: Recorder,
        report: ReportMany,
    ) -> None:
        self.origin, self.settings = origin, settings
        self.urgent = False
        self.inherited = False  # whether its rules already know what was open before a reload
        self.fault = Fault(origin, "sight", "critical", report)
        self.capture = Capture(origin.source, settings.address, self._on_glimpse, settings.rotate)
        self._models, self._detector = models, Ensemble(models)
        self._rules = CameraRules(settings, self._detector.classes)
        for model in models:
            model.keep_scores_from(self._rules.threshold)
        self._scheduler, self._recorder, self._report = scheduler, recorder, report
        self._gate, self._sight, self._rates = MotionGate(), SightCheck(), Rates()
        self._lock = threading.RLock()
        self._latest: tuple[Frame, Detections] | None = None
        self._arrived_at = self._fast_at = time.monotonic()
        self._owed_since: float | None = self._arrived_at  # how long a result has been due
        self._error = ""
        self._ready = False

    @contextmanager
    def rules(self) -> Iterator[CameraRules]:
        with self._lock:
            yield self._rules
            self.urgent = self._rules.alert

    def watch_when_ready(self) -> None:
        """A camera connects while its models load, but a file must wait for them."""
        with self._lock:
            if not self._ready and all(model.detector for model in self._models):
                if not self.capture.address.live:
                    self._arrived_at = time.monotonic()
                self._owed_since, self._ready = None, True
                self.capture.play()

    def stop(self, successor: "Camera | None", keep_rules: bool) -> None:
        """A reload keeps what it can: a new connection is blind until its first key frame, and
        new rules would miss a fall that has just happened."""
        capture, address = self.capture, self.capture.address
        if not (successor and address.live and successor.capture.address == address):
            capture.stop()
            return
        if keep_rules and successor._job == self._job:
            successor._rules, successor._lock, successor.inherited = self._rules, self._lock, True
        if self.fault.reason is not None:  # a new connection may mend it
            capture.stop()
            successor.capture.damage = capture.damage
            return
        successor.capture, successor._sight = capture, self._sight
        successor._rates = Rates(capture.decoded)
        capture.on_glimpse, capture.rotate = successor._on_glimpse, successor.settings.rotate

    def process(self, frame: Frame) -> None:
        try:
            found = self._detector.detect(frame.image)
            found = found[found.scores >= self._rules.threshold]
            self._recorder.see(self.origin.source, frame, found)
            with self.rules() as rules:
                self._send(rules.update(frame.time, frame.image, found, datetime.now()))
                self._latest = frame, found
        except Exception as error:  # the other cameras go on, and `check` raises the fault
            if repr(error) != self._error:
                log.exception("camera %s: a frame failed", self.origin.source)
            self._error = repr(error)
            return
        self._owed_since, self._error = None, ""
        self._rates.count(frame.time)

    def check(self, now: float) -> None:
        self._rates.sample(now, self.capture.decoded)
        if not (self._latest and self._too_slow):
            self._fast_at = now
        problem = self._problem(now)
        if problem and problem[0] != "slow":  # the rates take a while to get over an outage
            self._fast_at = now
        # After a restart, an open fault ends only once the camera has shown that it sees.
        if problem or (self._latest and (self._sight.proven or not self.capture.address.live)):
            self.fault.set(problem)
        with self.rules() as rules:
            self._send(rules.tick(now))

    def picture(self) -> np.ndarray | None:
        with self._lock:
            latest, tracks = self._latest, self._rules.tracks
        return annotate(latest[0].image, latest[1], tracks) if latest else None

    def health(self) -> dict[str, Any]:
        height, width = self._latest[0].image.shape[:2] if self._latest else (None, None)
        backends = {m.detector.backend.name: None for m in self._models if m.detector}
        working = "ended" if self.capture.ended else "ok" if self._latest else "starting"
        return {
            "room": self.origin.room,
            "state": working if self.fault.reason is None else "fault",
            "problem": self.fault.reason,
            "quiet": self._resting,
            **self._rates.as_json(),
            "model": ", ".join(model.name for model in self._models),
            "backend": ", ".join(backends) or None,
            "width": width,
            "height": height,
        }

    @property
    def _job(self) -> tuple:
        return self.origin, self.settings, self._detector.classes

    @property
    def _resting(self) -> bool:
        return self.settings.motion_gate and self._gate.quiet and not self.urgent

    @property
    def _too_slow(self) -> bool:
        """Whether pictures are too few to go by."""
        least_source_fps = _LEAST_FPS_FOR_FALLS if "fall" in self.settings.rules else 0
        return self._rates.fps < _LEAST_INFERRED_FPS or self._rates.source_fps < least_source_fps

    def _on_glimpse(self, glimpse: Glimpse) -> None:
        self._arrived_at = time.monotonic()
        if self.capture.address.live:
            self._sight.see(glimpse.time, glimpse.shape, glimpse.thumbnail, glimpse.key_frame)
        if self._ready and (
            self._gate.passes(glimpse.time, glimpse.thumbnail) or not self._resting
        ):
            self._owed_since = self._owed_since or self._arrived_at
            self._scheduler.offer(self, glimpse.fetch())
        slowest = QUIET_LOOK_INTERVAL_S if self._resting else 0
        self.capture.interval = max(slowest, 1 / self.settings.max_fps)

    def _send(self, findings: list[Finding]) -> None:
        if findings:
            self._report(self.origin, *findings)

    def _problem(self, now: float) -> tuple[str, str] | None:
        """The worst thing that is wrong: a cause and its explanation."""
        capture, rates = self.capture, self._rates
        overdue = now - (self._owed_since or now) > BLIND_AFTER_S
        if capture.ended:
            return ("damaged", capture.problem) if capture.problem else None
        if overdue and not self._ready:
            why = next((model.problem for model in self._models if model.problem), None)
            return "inference", why or "its model is still loading"
        if now - self._arrived_at > (_BLIND_AFTER_ERROR_S if capture.problem else BLIND_AFTER_S):
            return "no_picture", capture.problem or f"{capture.address} sends no picture"
        if overdue:
            return "inference", f"its pictures are not being examined: {self._error or 'stalled'}"
        if capture.damage.damaged(now):
            return "damaged", "the video is damaged; check the network and the cable"
        if self._sight.problem:
            return self._sight.problem
        if capture.unsteady:
            return "unsteady", f"{capture.address} keeps dropping its connection"
        if now - self._fast_at > _SLOW_FOR_S:
            return (
                "slow",
                f"only {rates.source_fps:.1f} FPS arrive and {rates.fps:.1f} are examined",
            )
        return None
