"""Everything between a finding and the broker, behind one object."""

import json
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from paho.mqtt.client import MQTTMessage

from edge.delivery import homeassistant
from edge.delivery.clock import Clock
from edge.delivery.commands import CommandInbox, refusal
from edge.delivery.desk import Desk
from edge.delivery.identity import FolderLock, box_id
from edge.delivery.incident import DRILL
from edge.delivery.ledger import Ledger
from edge.delivery.link import Link
from edge.delivery.outbox import FILE_NAME, Outbox
from edge.delivery.payloads import encode, plain
from edge.delivery.settings import AlarmSettings, MqttSettings
from edge.delivery.topics import Topics
from edge.errors import InputError
from edge.findings import Finding, Origin, Report
from edge.ops.heartbeat import Heartbeat

log = logging.getLogger(__name__)

TICK_S = 0.25
MAX_INCIDENTS_IN_HEALTH = 300
SOURCE = "delivery"


class Delivery:
    """Its callbacks are called with no lock held, from any thread.

    `on_new_folder` hears that the state folder or its files have been replaced, and whether it is
    now another folder that has been used.
    """

    def __init__(
        self,
        device: str,
        state_dir: Path,
        mqtt: MqttSettings,
        alarms: AlarmSettings,
        *,
        health: Callable[[], dict],
        rooms: Iterable[str],
        on_release: Report = lambda *_: None,
        on_expect: Callable[[dict], None] = lambda _: None,
        on_event: Callable[[dict], None] = lambda _: None,
        on_new_folder: Callable[[bool], None] = lambda _: None,
    ) -> None:
        self._device, self._origin = device, Origin(device, SOURCE, "system")
        self._mqtt = mqtt
        self._box_health = health
        self._on_event = on_event
        self._state_dir, self._on_new_folder = state_dir, on_new_folder
        self._replaced = False
        self._topics = Topics(device)
        self._box = box_id(device, state_dir)
        self._clock = Clock(_last_written(state_dir / FILE_NAME))
        self._folder = FolderLock(state_dir)
        try:
            self._outbox = Outbox(state_dir, mqtt.outbox_events, self._follow_folder)
        except InputError:
            self._folder.release()
            raise
        self._inbox = CommandInbox()
        self._link = Link(mqtt, self._topics, f"edgewatch{self._box}", self._outbox, self._receive)
        self.set_rooms(rooms)
        self._ledger = Ledger(
            device, alarms, self._rooms, self._outbox, self._clock, self._raised, on_release
        )
        self._desk = Desk(self._ledger, lambda: self._rooms, on_expect)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="incidents", daemon=True)
        self._heartbeat = Heartbeat("incidents")
        self._twin_until = 0.0
        with self._ledger.reading() as incidents:
            if any(o == self._origin and f.key == "twin" for o, f in incidents.open_findings()):
                self._note_twin()  # it has had no time to be heard again
        self._shed_seen = 0
        self._shown: tuple = ()
        self._health_at = 0.0
        self.heartbeats = [self._heartbeat, self._link.heartbeat]

    def start(self) -> None:
        self._link.start()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._link.stop()
        self._outbox.close()
        self._folder.release()

    def set_rooms(self, rooms: Iterable[str]) -> None:
        self._rooms = list(dict.fromkeys(rooms)) or [self._device]
        if self._mqtt.home_assistant:
            topic = homeassistant.discovery_topic(self._mqtt.discovery_prefix, self._device)
            config = homeassistant.discovery(self._device, self._rooms, self._topics)
            self._link.discovery = {topic: encode(config)}

    def report(self, origin: Origin, *findings: Finding) -> None:
        """One write to disk for them all. Once it returns, they outlive a crash or a power cut."""
        with self._ledger.changing() as incidents:
            for finding in findings:
                incidents.report(origin, finding)

    def open_findings(self) -> list[tuple[Origin, Finding]]:
        """The open conditions of rules and sensors; drills and our own faults are not theirs."""
        with self._ledger.reading() as incidents:
            found = incidents.open_findings()
        return [(o, f) for o, f in found if o.kind != "system" or o.source not in (SOURCE, DRILL)]

    def command(self, payload: Any, by: str) -> dict[str, Any]:
        return self._desk.obey(payload, by)

    def health(self) -> dict[str, Any]:
        now = time.monotonic()
        with self._ledger.reading() as incidents:
            described = incidents.describe()[:MAX_INCIDENTS_IN_HEALTH]
            pauses = [
                {
                    "room": room,
                    "until": incidents.timestamp(until),
                    "remaining_s": round(until - now),
                    "by": by,
                }
                for room, until, by in incidents.pauses.active(now)
            ]
        outbox = self._outbox
        return {
            "mqtt": self._link.health()
            | {"box": self._box, "dropped_commands": self._inbox.dropped},
            "outbox": {"queued": len(outbox), "shed": outbox.shed, "problem": outbox.problem},
            "incidents": described,
            "pauses": pauses,
            "clock": self._clock.health(),
        }

    def _raised(self, event: dict) -> None:
        self._link.wake()
        self._on_event(event)

    def _receive(self, message: MQTTMessage) -> None:
        if message.topic == self._topics.command:
            try:
                self._inbox.offer(bytes(message.payload), message.retain)
            except InputError as error:
                self._link.reply(encode(refusal(error)))
        elif not message.retain:
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                if json.loads(message.payload)["mqtt"]["box"] != self._box:
                    self._note_twin()

    def _note_twin(self) -> None:
        self._twin_until = time.monotonic() + max(30, 3 * self._mqtt.health_s)

    def _follow_folder(self, file_replaced: bool) -> None:
        used = os.access(self._state_dir / FILE_NAME, os.F_OK)
        moved = self._folder.follow()
        if file_replaced and (moved or not used):  # a file that was only touched is no fault
            self._replaced = True
        if file_replaced or moved:
            self._on_new_folder(moved and used)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._link.supervise()
                self._tick(time.monotonic())
                self._show(time.monotonic())
                self._heartbeat.beat()
            except Exception:
                log.exception("the incident thread failed; it starves the watchdog if that lasts")
            with suppress(queue.Empty):
                payload = self._inbox.take(TICK_S)
                self._link.reply(encode(self._obey_remote(payload)))

    def _obey_remote(self, payload: Any) -> dict[str, Any]:
        try:
            return self.command(payload, "mqtt")
        except Exception as error:
            log.exception("a command failed")
            return refusal(f"the command failed: {error!r}")

    def _tick(self, now: float) -> None:
        ours = self._origin
        with self._ledger.changing() as incidents:
            incidents.restore(self._outbox.take_found_incidents(), now, self._rooms, late=True)
            # A fault that was raised under an earlier name of this box must end too.
            holders = {
                finding.key: origin
                for origin, finding in incidents.open_findings()
                if replace(origin, room=ours.room) == ours
            }
            for key, reason in self._faults(now).items():
                origin, detail = holders.get(key, ours), {"reason": reason or "back to normal"}
                state: Any = "start" if reason else "end"
                incidents.report(origin, Finding("fault", state, now, key, "warning", 1, detail))
            incidents.tick(now)

    def _faults(self, now: float) -> dict[str, str | None]:
        """Each fault's reason, or None where it is over. The last two stay until resolved."""
        outbox = self._outbox
        if len(outbox) < outbox.capacity // 2:
            self._shed_seen = outbox.shed
        full = f"the outbox is full ({outbox.capacity} events): routine events are being dropped"
        twin = f"another box on this broker is also named {self._device!r}: rename one"
        faults = {
            "disk": outbox.problem,
            "full": full if outbox.shed > self._shed_seen else None,
            "twin": twin if now < self._twin_until else None,
        }
        if outbox.damage:
            faults["damage"], outbox.damage = outbox.damage, None
        if self._replaced:
            self._replaced = False
            faults["folder"] = (
                f"{self._state_dir} was replaced or emptied while in use: events are kept, "
                "but check its installed models and drawn zones"
            )
        return faults

    def _show(self, now: float) -> None:
        """Refresh the retained topics when it is time, or at once when there is news."""
        own = self.health()
        state = encode(homeassistant.state(self._rooms, own["incidents"], own["pauses"]))
        news = (state, own["mqtt"]["connected"], own["mqtt"]["problem"])
        if news == self._shown and now - self._health_at < self._mqtt.health_s:
            return
        retained = {self._topics.state: state}
        if own["mqtt"]["connected"]:  # or the next connection would open by saying it has none
            retained[self._topics.health] = encode(plain(self._box_health()))
        self._link.show(retained)
        self._shown, self._health_at = news, now


def _last_written(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
