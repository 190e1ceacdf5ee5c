"""One box: its sensors, their delivery, and the ways in which people ask about them."""

import threading
import time
from collections.abc import Callable
from datetime import datetime, timezone
from importlib import metadata
from typing import Any

import numpy as np

from edge.config import Config
from edge.delivery.incident import PERSON_DOWN, Condition, condition_of
from edge.delivery.service import Delivery
from edge.errors import EdgewatchError
from edge.findings import Finding, Origin
from edge.ops.board import recent_board
from edge.ops.control import ControlServer
from edge.ops.heartbeat import Heartbeat
from edge.ops.web.server import WebServer
from edge.service.drawn_zones import Zones
from edge.service.sensors import Sensors
from edge.service.state_disk import zones_and_models

VERSION = metadata.version("edgewatch")


class Service:
    """`reload` asks whoever runs the service to read the configuration again."""

    def __init__(self, config: Config, reload: Callable[[], None]) -> None:
        self.reload_problem: str | None = None
        self._config, self._reload = config, reload
        self._started_at = time.monotonic()
        self._swapping = threading.RLock()
        self._checked = Heartbeat("supervisor")  # without `check`, no blind camera is a fault
        stored = zones_and_models(config.state_dir)
        self._sensors = Sensors(config, self._report, reload)
        self._control: ControlServer
        self._socket_lost = self._reload_due = False
        self._open_delivery(config)
        # The disk may also have come while the models loaded, before anything watched for it.
        self._reload_due |= self._diskless or stored != zones_and_models(config.state_dir)
        self.web = WebServer(config.web, self)

    def start(self) -> None:
        self._sensors.start(self._delivery.open_findings())
        self.web.start()
        self._start_delivery()

    def stop(self) -> None:
        self._sensors.stop()
        self.web.stop()
        self._close_delivery()

    def reconfigure(self, config: Config) -> None:
        """If this raises, the old configuration is still running."""
        sensors = Sensors(config, self._report, self._reload, previous=self._sensors)
        same_delivery = _delivery_keys(config) == _delivery_keys(self._config)
        carried_over = same_delivery or self._replace_delivery(config)
        self._sensors.stop(successor=sensors, keep_rules=carried_over)
        if config.web != self._config.web:
            self.web.stop()
            self.web = WebServer(config.web, self)
            self.web.start()
        self._config, self._sensors, self.reload_problem = config, sensors, None
        self._delivery.set_rooms(sensors.rooms)
        sensors.start(self._delivery.open_findings())

    def check(self) -> None:
        self._sensors.check()
        self._checked.beat()
        if self._socket_lost:
            self._socket_lost = False
            self._control.stop()
            self._control = ControlServer(self._config.state_dir, self.health, self.command)
            self._control.start()
        if self._reload_due and not self._diskless:
            self._reload_due = False
            self._reload()  # drawn zones and installed models are on that disk too

    def health(self) -> dict[str, Any]:
        return self.own_health() | {"board": recent_board()}

    def own_health(self) -> dict[str, Any]:
        """Without the board's readings, for which a Pi has to run a program."""
        sensors, delivery = self._sensors, self._delivery.health()
        heartbeats = [self._checked, *sensors.heartbeats, *self._delivery.heartbeats]
        stalled = [each.name for each in heartbeats if each.stalled]
        heard = delivery["mqtt"]["connected"] and not delivery["mqtt"]["problem"]
        faulty = any(incident["type"] == "fault" for incident in delivery["incidents"])
        return {
            "device": self._config.device,
            "version": VERSION,
            "time": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "uptime_s": round(time.monotonic() - self._started_at),
            "ok": not stalled and not faulty and heard,
            "stalled": stalled,
            "reload_problem": self.reload_problem,
            "cameras": {name: camera.health() for name, camera in sensors.cameras.items()},
            "pir": sensors.pir.health() if sensors.pir else {},
            **delivery,
        }

    def command(self, payload: dict, by: str) -> dict[str, Any]:
        if by == "local" and payload == {"command": "reload"}:
            self._reload()
            return {"ok": True}
        return self._delivery.command(payload, by)

    def picture(self, camera: str) -> np.ndarray | None:
        return self._sensors.camera(camera).picture()

    def pir_traces(self) -> dict[str, list[list[int]]]:
        return self._sensors.pir.traces() if self._sensors.pir else {}

    def zones(self, camera: str) -> Zones:
        return self._sensors.zones(camera)

    def set_zones(self, camera: str, zones: Zones) -> None:
        self._sensors.set_zones(camera, zones)

    @property
    def _diskless(self) -> bool:
        return self._delivery.health()["outbox"]["problem"] is not None

    def _note_new_folder(self, used: bool) -> None:
        self._socket_lost = True
        self._reload_due |= used  # an empty one would only cost the zones and models in use

    def _report(self, origin: Origin, *findings: Finding) -> None:
        with self._swapping:
            self._delivery.report(origin, *findings)

    def _open_delivery(self, config: Config) -> None:
        self._delivery = Delivery(
            config.device,
            config.state_dir,
            config.mqtt,
            config.alarms,
            health=self.health,
            rooms=self._sensors.rooms,
            on_release=lambda origin, finding: self._sensors.release(origin, finding),
            on_expect=lambda request: self._sensors.expect(request),
            on_event=lambda event: self._sensors.recorder.on_event(event),
            on_new_folder=self._note_new_folder,
        )
        self._control = ControlServer(config.state_dir, self.health, self.command)

    def _start_delivery(self) -> None:
        """After all else: whoever hears `online` may ask for the status or the page at once."""
        self._control.start()
        self._delivery.start()

    def _close_delivery(self) -> None:
        self._control.stop()
        self._delivery.stop()

    def _replace_delivery(self, config: Config) -> bool:
        """Whether the same conditions are open afterwards. The sensors run on meanwhile; what they
        report waits for the new outbox."""
        with self._swapping:
            self._refuse_to_lose_alarms(config)
            were_open = self._open_conditions()
            self._close_delivery()
            try:
                self._open_delivery(config)
            except (EdgewatchError, OSError):
                self._open_delivery(self._config)
                raise
            finally:
                self._start_delivery()
            return self._open_conditions() == were_open

    def _refuse_to_lose_alarms(self, config: Config) -> None:
        health = self._delivery.health()
        moved = config.state_dir.resolve() != self._config.state_dir.resolve()
        cause = "state_dir has changed" if moved else health["outbox"]["problem"]
        open_types = {each["type"] for each in health["incidents"]}
        open_types |= {type for _, type, _ in self._open_conditions()}  # a pause hides some
        if cause and (health["outbox"]["queued"] or open_types.intersection(PERSON_DOWN)):
            raise EdgewatchError(f"that would lose unsent events or an open fall: {cause}")

    def _open_conditions(self) -> set[Condition]:
        return {condition_of(*each) for each in self._delivery.open_findings()}


def _delivery_keys(config: Config) -> tuple:
    return config.device, config.state_dir, config.mqtt, config.alarms
