"""Snapshots and short clips of alarms. Nothing is held or written unless they are turned on."""

import logging
import sched
import threading
import time
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edge.config import EvidenceSettings
from edge.vision.detections import Detections
from edge.vision.film import Film
from edge.vision.frame import Frame

log = logging.getLogger(__name__)

_FPS = 10
_LONGEST_SIDE = 640
_BLURRED_SIDE = 48
_BLURRED_BOX_SIDE = 6


class Recorder:
    def __init__(self, settings: EvidenceSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._enabled = settings.snapshots or settings.clips
        length = int((settings.before_s + settings.after_s + 2) * _FPS) if settings.clips else 1
        self._recent: dict[str, deque[tuple[float, np.ndarray]]] = defaultdict(
            lambda: deque(maxlen=length)
        )
        self._recorded: deque[tuple[str, str]] = deque(maxlen=256)
        self._jobs = sched.scheduler()
        self._stopping = threading.Event()

    def start(self) -> None:
        if self._enabled:
            threading.Thread(target=self._run, name="evidence", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def see(self, camera: str, frame: Frame, found: Detections) -> None:
        if not self._enabled:
            return
        recent = self._recent[camera]
        if recent and frame.time - recent[-1][0] < 0.9 / _FPS:
            return
        scale = min(1.0, _LONGEST_SIDE / max(frame.image.shape[:2]))
        image = cv2.resize(frame.image, None, fx=scale, fy=scale)
        if self._settings.blur_people:
            blur_people(image, found.boxes * scale)
        recent.append((frame.time, cv2.imencode(".jpg", image)[1]))

    def on_event(self, event: dict[str, Any]) -> None:
        incident, camera = event["incident"], event["source"]
        is_alarm = event["severity"] != "info" and event["type"] != "fault"
        is_news = event.get("cause") in ("detected", "evidence") or event["state"] == "start"
        if not (is_alarm and is_news and self._recent.get(camera)):
            return
        if (incident, camera) in self._recorded:
            return
        others = sum(recorded == incident for recorded, _ in self._recorded)
        self._recorded.append((incident, camera))
        name = f"{incident}-{others + 1}" if others else incident
        if self._settings.snapshots:
            self._jobs.enter(0, 0, self._write_snapshot, (name, self._recent[camera][-1][1]))
        if self._settings.clips:
            since = time.monotonic() - self._settings.before_s
            self._jobs.enter(self._settings.after_s, 0, self._write_clip, (name, camera, since))

    def _run(self) -> None:
        while not self._stopping.wait(0.2):
            try:
                self._jobs.run(blocking=False)
            except Exception as error:  # a full disk, or the encoder: later alarms may fare better
                log.warning("cannot keep a picture of an alarm: %s", error)

    def _write_snapshot(self, name: str, jpeg: np.ndarray) -> None:
        self._path(f"{name}.jpg").write_bytes(jpeg.data)
        self._enforce_cap()

    def _write_clip(self, name: str, camera: str, since: float) -> None:
        with Film(self._path(f"{name}.mp4"), _FPS) as film:
            for taken, jpeg in self._recent[camera].copy():
                if taken >= since and (image := cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) is not None:
                    film.add(taken, image)
        self._enforce_cap()

    def _path(self, name: str) -> Path:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._folder / name

    def _enforce_cap(self) -> None:
        files = [path for path in self._folder.iterdir() if path.suffix in (".jpg", ".mp4")]
        room = self._settings.max_mb * 1e6
        for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
            room -= path.stat().st_size
            if room < 0:
                path.unlink()


def blur_people(image: np.ndarray, boxes: np.ndarray) -> None:
    """Blurs boxes heavily and all else lightly, because a detector misses people at times."""
    for x1, y1, x2, y2 in boxes.clip(0).round().astype(int):
        _blur(image[y1:y2, x1:x2], _BLURRED_BOX_SIDE)
    _blur(image, _BLURRED_SIDE)


def _blur(region: np.ndarray, cells: int) -> None:
    if region.size:
        height, width = region.shape[:2]
        size = [max(1, cells * side // max(width, height)) for side in (width, height)]
        small = cv2.resize(region, size, interpolation=cv2.INTER_AREA)
        region[:] = cv2.resize(small, (width, height))
