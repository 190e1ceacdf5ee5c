"""All that one configuration watches with. Making it checks the models, and starts nothing."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge.config import Config
from edge.delivery.incident import PERSON_DOWN
from edge.errors import InputError
from edge.findings import Finding, Origin, ReportMany
from edge.inference.machine import usable_cores
from edge.names import spelled_as
from edge.ops.heartbeat import Heartbeat
from edge.ops.models import ModelStore
from edge.pir.settings import PirSettings
from edge.service.camera import Camera
from edge.service.drawn_zones import DrawnZones, Zones
from edge.service.evidence import Recorder
from edge.service.fault import Fault
from edge.service.model import DamagedModelError, Model, load_or_roll_back
from edge.service.scheduler import Scheduler

if TYPE_CHECKING:
    from edge.pir.service import PirService


class Sensors:
    def __init__(
        self,
        config: Config,
        report: ReportMany,
        reload: Callable[[], None],
        previous: "Sensors | None" = None,
    ) -> None:
        self._config, self._report = config, report
        self._scheduler = Scheduler(min(len(config.cameras), usable_cores()))
        self._drawn = DrawnZones(config.state_dir)
        self._models: dict[str, Model] = {}
        self.recorder = Recorder(config.evidence, config.state_dir / "evidence")
        self.cameras: dict[str, Camera] = {}
        self.pir: PirService | None = None
        self._unusable: dict[Fault, str] = {}
        self._reloading = previous is not None
        for name in config.cameras:
            origin = Origin(config.room_of(name), name, "camera")
            with self._loading(origin, f"cameras.{name}.model"):
                running = previous._models if previous else {}
                self.cameras[name] = self._make_camera(origin, reload, running)
        if config.pir:
            with self._loading(Origin(config.default_room, "pir", "system"), "pir.model"):
                self.pir = self._make_pir(config.pir)
        if self._unusable and not self.cameras and not self.pir:
            raise InputError(next(iter(self._unusable.values())))
        origin = Origin(config.default_room, "service", "system")
        self._zones_fault = Fault(origin, "zones", "warning", report)
        self._model_faults = {
            name: Fault(origin, f"model {name}", "warning", report) for name in self._models
        }
        self._pir_fault = Fault(origin, "pir reader", "critical", report)
        faults = [self._zones_fault, self._pir_fault, *self._model_faults.values(), *self._unusable]
        faults += [camera.fault for camera in self.cameras.values()]
        self._faults = {(fault.origin, fault.key): fault for fault in faults}

    @property
    def rooms(self) -> list[str]:
        rooms = [camera.origin.room for camera in self.cameras.values()]
        nodes = self.pir.health()["nodes"] if self.pir else {}
        return rooms + [node["room"] for node in nodes.values()]

    @property
    def heartbeats(self) -> list[Heartbeat]:
        reading = [c.capture.heartbeat for c in self.cameras.values() if not c.capture.ended]
        return self._scheduler.heartbeats + reading + ([self.pir.heartbeat] if self.pir else [])

    def start(self, still_open: Iterable[tuple[Origin, Finding]]) -> None:
        for name, camera in self.cameras.items():
            with camera.rules() as rules:
                rules.set_zones(self.zones(name))
        for origin, finding in still_open:
            self.resume(origin, finding)
        self._scheduler.start()
        self.recorder.start()
        for model in self._models.values():
            model.start(self._on_model_ready)
        for camera in self.cameras.values():
            camera.capture.start(paused=True)
        if self.pir:
            self.pir.start()

    def stop(self, successor: "Sensors | None" = None, keep_rules: bool = False) -> None:
        """Rules may be kept only with the incidents that they believe to be open."""
        for name, camera in self.cameras.items():
            camera.stop(successor.cameras.get(name) if successor else None, keep_rules)
        self._scheduler.stop()
        for name, model in self._models.items():
            if successor is None or successor._models.get(name) is not model:
                model.stop()
        self.recorder.stop()
        if self.pir:
            self.pir.stop()

    def check(self) -> None:
        for camera in self.cameras.values():
            camera.check(time.monotonic())
        for name, model in self._models.items():
            self._model_faults[name].set(("backend", model.problem) if model.problem else None)
        for fault, reason in self._unusable.items():
            fault.set(("model", reason))
        self._zones_fault.set(("zones", self._drawn.problem) if self._drawn.problem else None)
        stalled = self.pir and self.pir.heartbeat.stalled
        self._pir_fault.set(("stalled", "the PIR samples are not being read") if stalled else None)

    def resume(self, origin: Origin, finding: Finding) -> None:
        """Hand an open condition to whoever watches for it, or end it if nobody does any more."""
        now, taken = time.monotonic(), True
        if finding.type == "fault" and (fault := self._faults.get((origin, finding.key))):
            fault.resume(finding)
        elif camera := self._camera_at(origin):
            with camera.rules() as rules:
                taken = camera.inherited or rules.resume(finding, now)
        else:
            taken = bool(self.pir and self.pir.resume(origin, finding))
        if not taken and finding.type not in PERSON_DOWN:  # a fall waits for a person to resolve it
            detail = {"reason": "its source or rule is no longer configured"}
            self._report(origin, replace(finding, state="end", at=now, detail=detail))

    def release(self, origin: Origin, finding: Finding) -> None:
        """Someone has resolved the incident that `finding` belongs to."""
        if finding.type == "fault" and (fault := self._faults.get((origin, finding.key))):
            fault.forget()
        elif camera := self._camera_at(origin):
            with camera.rules() as rules:
                rules.release(finding.type, finding.key)
        elif self.pir:
            self.pir.release(origin, finding)

    def expect(self, request: dict[str, Any]) -> None:
        able = [name for name, each in self.cameras.items() if "gestures" in each.settings.rules]
        name = request.get("camera") or (able[0] if len(able) == 1 else None)
        if name is None:
            raise InputError(
                f"name a `camera` with the gestures rule; this box has {able or 'none'}"
            )
        with self.camera(spelled_as(name, self.cameras)).rules() as rules:
            rules.expect(
                request["sign"], request["within_s"], time.monotonic(), request["request_id"]
            )

    def camera(self, name: str) -> Camera:
        if name not in self.cameras:
            raise InputError(f"there is no camera {name!r}; this box has {list(self.cameras)}")
        return self.cameras[name]

    def zones(self, camera: str) -> Zones:
        return self._drawn.of(camera, self.camera(camera).settings.zones)

    def set_zones(self, camera: str, zones: Zones) -> None:
        self._drawn.keep(camera, self.camera(camera).settings.zones, zones)
        with self.camera(camera).rules() as rules:
            rules.set_zones(zones)

    @contextmanager
    def _loading(self, origin: Origin, key: str) -> Iterator[None]:
        """After a power cut, one damaged model must not keep the other sensors from starting."""
        try:
            yield
        except InputError as error:
            if self._reloading or not isinstance(error, DamagedModelError):
                raise InputError(f"{key}: {error}") from error
            self._unusable[Fault(origin, "model", "critical", self._report)] = f"{key}: {error}"

    def _make_camera(
        self, origin: Origin, reload: Callable[[], None], running: dict[str, Model]
    ) -> Camera:
        name = origin.source
        settings = self._config.cameras[name]
        for model in set(settings.models) - set(self._models):
            fresh, old = Model(model, self._config, reload), running.get(model)
            self._models[model] = old if old and old.can_replace(fresh) else fresh
        models = [self._models[model] for model in settings.models]
        return Camera(origin, settings, models, self._scheduler, self.recorder, self._report)

    def _make_pir(self, settings: PirSettings) -> "PirService":
        from edge.pir.service import PirService  # a box of cameras starts sooner without it

        config, store = self._config, ModelStore(self._config.state_dir)

        def load(model: str | Path) -> PirService:
            resolved = settings.model_copy(update={"model": str(model)})
            return PirService(resolved, config.default_room, self._report, config.cache_dir)

        pir = load_or_roll_back(store, settings.model, load)
        store.confirm(settings.model)  # making the service ran the model's self-test
        return pir

    def _on_model_ready(self) -> None:
        for camera in self.cameras.values():
            camera.watch_when_ready()

    def _camera_at(self, origin: Origin) -> Camera | None:
        camera = self.cameras.get(origin.source)
        return camera if camera and camera.origin == origin else None
