"""The thread that reads the serial port and reports what the PIR sensors see."""

import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from edge.findings import Finding, Origin, Report
from edge.ops.heartbeat import Heartbeat
from edge.pir.classifier import Classifier
from edge.pir.link import POLL_S, Link
from edge.pir.monitor import Monitor
from edge.pir.settings import PirSettings
from edge.pir.windows import WINDOW, as_pair

STALLED = "the PIR reader has stopped, so no sample is examined"


class PirService:
    """It has no lock: if its thread sticks, those who ask for its health must not stick too."""

    def __init__(
        self,
        settings: PirSettings,
        default_room: str,
        report: Report,
        cache_dir: Path | None = None,
    ) -> None:
        self.heartbeat = Heartbeat("pir", limit_s=12)
        self._settings = settings
        self._report = report
        self._link = Link(settings)
        classifier = Classifier(settings.model, cache_dir)
        self._monitor = Monitor(settings, default_room, time.monotonic(), classifier)
        self._released: deque[tuple[Origin, Finding]] = deque()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pir", daemon=True)

    def resume(self, origin: Origin, finding: Finding) -> bool:
        """Take over a finding that was open before a restart; false if it is not ours."""
        return self._monitor.resume(origin, finding)

    def release(self, origin: Origin, finding: Finding) -> None:
        """Someone has resolved the incident that `finding` belongs to."""
        self._released.append((origin, finding))

    def start(self) -> None:
        self.heartbeat.beat()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(0.45)

    def health(self) -> dict[str, Any]:
        nodes = self._monitor.health()
        if self.heartbeat.stalled:
            for node in nodes.values():
                node.update(state="fault", problem=STALLED)
        problems = [node["problem"] for node in nodes.values() if node["problem"]]
        waiting = all(node["state"] == "starting" for node in nodes.values())
        return {
            "state": "fault" if problems else "starting" if waiting else "ok",
            "problem": problems[0] if problems else None,
            "port": str(self._settings.port),
            "protocol": self._settings.protocol,
            "model": self._settings.model,
            "link": dict(self._link.counts),
            "unlisted": sorted(self._monitor.unlisted),
            "nodes": nodes,
        }

    def traces(self) -> dict[str, list[list[int]]]:
        """The last six seconds of each node's two sensors."""
        return {
            node.name: as_pair(signal)[:, -WINDOW:].astype(int).tolist()
            for node in self._monitor.rooms
            if len(signal := node.signal)
        }

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._step(time.monotonic())
                self.heartbeat.beat()
                self._stopping.wait(POLL_S)
        finally:
            self._link.close()

    def _step(self, now: float) -> None:
        while self._released:
            self._monitor.release(*self._released.popleft())
        packets = self._link.poll(now)
        found = [each for packet in packets for each in self._monitor.receive(packet, now)]
        found += self._monitor.tick(now, self._link.problem, self._link.hint)
        for origin, finding in found:
            self._report(origin, finding)
            self.heartbeat.beat()  # each waits for the disk, and many rooms may report at once
