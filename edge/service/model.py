"""Keeps one model running on the best back end that works, for all the cameras that use it."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from edge.bundle import BUILT_IN, MANIFEST_NAME
from edge.config import Config
from edge.errors import EdgewatchError, InputError
from edge.inference import Backend, open_backend
from edge.inference.candidates import expects_tensorrt
from edge.inference.machine import usable_cores
from edge.inference.tuning import build
from edge.memory import return_free_memory
from edge.ops.models import ModelStore
from edge.vision.detections import Detections
from edge.vision.detector import Detector, load_detector_bundle

log = logging.getLogger(__name__)

_RETRY_S = 5.0
_LULL_CHECK_S = 60.0
_FAILURES_IN_A_ROW = 3
_PROVEN_AFTER_FRAMES = 10


Loaded = TypeVar("Loaded")


class DamagedModelError(InputError):
    """The model is where the configuration says, but cannot be loaded."""


def load_or_roll_back(store: ModelStore, name: str, load: Callable[[str | Path], Loaded]) -> Loaded:
    while True:
        try:
            return load(store.attempt(name))
        except EdgewatchError as error:
            with suppress(EdgewatchError):  # its history may be what is damaged
                if store.roll_back(name, str(error)):
                    continue
            if name in (*BUILT_IN, *store.names()) or Path(name, MANIFEST_NAME).exists():
                raise DamagedModelError(str(error)) from error
            raise


class Model:
    def __init__(self, name: str, config: Config, reload: Callable[[], None]) -> None:
        self.name = name
        self.detector: Detector | None = None
        self.problem: str | None = None
        self._store = ModelStore(config.state_dir)
        self._bundle = load_or_roll_back(self._store, name, load_detector_bundle)
        self.classes = self._bundle.manifest.classes
        self._reload = reload
        self._backend_name: str | None = config.inference.backend
        self._options = config.backend_options(name)
        self._threshold = 1.0
        self._on_ready: Callable[[], None] | None = None
        self._frames = self._failures = 0
        self._breakdown: str | None = None
        self._broken, self._stopping = threading.Event(), threading.Event()

    def can_replace(self, other: "Model") -> bool:
        """Whether a reload can keep this one running, rather than open `other`."""
        mine, theirs = (
            (each._bundle.folder, each._bundle.manifest, each._backend_name, each._options)
            for each in (self, other)
        )
        return self.problem is None and mine == theirs

    def keep_scores_from(self, threshold: float) -> None:
        self._threshold = min(self._threshold, threshold)
        if self.detector:
            self.detector.threshold = self._threshold

    def start(self, on_ready: Callable[[], None]) -> None:
        was_running, self._on_ready = self._on_ready, on_ready
        if not was_running:
            threading.Thread(target=self._run, name="model", daemon=True).start()
        elif self.detector:
            on_ready()

    def stop(self) -> None:
        self._store.excuse(self.name)
        self._stopping.set()
        self._broken.set()

    def detect(self, image: np.ndarray) -> Detections:
        assert self.detector is not None
        try:
            found = self.detector.detect(image)
        except Exception as error:
            self._failures += 1
            if self._failures == _FAILURES_IN_A_ROW:
                self._breakdown = f"{self.detector.backend.name} failed while running: {error}"
                self._broken.set()
            raise
        self._frames, self._failures = self._frames + 1, 0
        if self._frames == _PROVEN_AFTER_FRAMES:
            self._store.confirm(self.name)
        return found

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._serve()
            except Exception as error:  # whatever went wrong, it must be said and tried again
                self.problem = str(error) or repr(error)
                if self._store.roll_back(self.name, self.problem):
                    self._reload()  # the earlier version may have other classes
                self._stopping.wait(_RETRY_S)
        if self.detector:
            self.detector.close()

    def _serve(self) -> None:
        """Returns when stopped; raises when the back end cannot be opened, or breaks down."""
        backend = open_backend(self._bundle, name=self._backend_name, wait=False, **self._options)
        self._use(backend)
        if self._on_ready:
            self._on_ready()
        if backend.provisional and (expects_tensorrt(self._bundle) or self._wait_for_a_lull()):
            self._use(
                build(self._bundle, name=self._backend_name, running=backend, **self._options)
            )
        self._broken.wait()
        if not self._stopping.is_set():
            self._broken.clear()
            self._backend_name = "onnxruntime"
            self._options["precision"] = None
            if self.detector and self.detector.backend.name == self._backend_name:
                raise EdgewatchError(self._breakdown)

    def _wait_for_a_lull(self) -> bool:
        """Back ends timed on a busy box would be ranked wrongly, and the ranking is remembered."""
        while not self._broken.wait(_LULL_CHECK_S):
            if os.getloadavg()[0] < usable_cores() / 2:
                return True
        return False

    def _use(self, backend: Backend) -> None:
        log.info("model %s runs on %s", self.name, backend.candidate)
        previous, self.detector = self.detector, Detector(self._bundle, backend, self._threshold)
        self.problem, self._failures = backend.problem or self._breakdown, 0
        if previous and previous.backend is not backend:
            self._stopping.wait(1)  # for frames that are on their way through it
            previous.close()
            return_free_memory()
