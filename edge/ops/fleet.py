"""Every box on a broker, read from the `status` and `health` messages that each one retains."""

import time
from collections import defaultdict
from contextlib import closing
from typing import Any

from paho.mqtt.client import MQTTMessage
from pydantic import BaseModel, FiniteFloat, ValidationError

from edge.delivery.client import CONNECT_TIMEOUT_S, BrokerError, connect
from edge.delivery.incident import is_alarm
from edge.delivery.settings import MqttSettings
from edge.delivery.topics import ROOT, split_topic

# MQTT does not say when the last retained message has been sent.
QUIET_S = 0.5


class _Part(BaseModel):
    problem: str | None = None


class _Camera(_Part):
    fps: FiniteFloat | None = None


class _Incident(BaseModel):
    incident: str
    type: str
    severity: str
    room: str
    source: str
    reason: str
    acknowledged: bool
    drill: bool = False


class _Health(BaseModel):
    """What the overview needs. A box of another release may say more, or less."""

    version: str | None = None
    time: str | None = None
    stalled: list[str] = []
    cameras: dict[str, _Camera] = {}
    incidents: list[_Incident]
    pauses: list[dict] = []
    mqtt: _Part = _Part()
    clock: _Part = _Part()


def survey(settings: MqttSettings) -> list[dict[str, Any]]:
    """A summary of each box; those that need someone come first."""
    boxes = [_summarise(device, heard) for device, heard in sorted(_listen(settings).items())]
    return sorted(boxes, key=lambda box: (not box["alarms"], box["online"], not box["faults"]))


def _listen(settings: MqttSettings) -> dict[str, dict[str, bytes]]:
    heard: dict[str, dict[str, bytes]] = defaultdict(dict)
    deadline = time.monotonic() + CONNECT_TIMEOUT_S
    granted: list[bool] = []

    def subscribed(_client: Any, _data: Any, _mid: int, reasons: list, _properties: Any) -> None:
        nonlocal deadline
        granted.extend(not reason.is_failure for reason in reasons)
        deadline = time.monotonic() + QUIET_S

    def receive(_client: Any, _data: Any, message: MQTTMessage) -> None:
        nonlocal deadline
        device, leaf = split_topic(message.topic)
        if message.retain and leaf not in heard[device]:  # live ones never stop coming
            deadline = time.monotonic() + QUIET_S
        if message.payload:
            heard[device][leaf] = bytes(message.payload)

    with closing(connect(settings)) as client:
        client.on_subscribe, client.on_message = subscribed, receive
        client.subscribe([(f"{ROOT}/+/status", 0), (f"{ROOT}/+/health", 0)])
        looked_at = 0.0
        while looked_at < deadline:  # a last look, in case it was we who were held up
            looked_at = time.monotonic()
            if not client.exchange(max(deadline - looked_at, 0)):
                raise BrokerError(f"{settings.broker} hung up")
        client.disconnect()
    if not granted or not all(granted):
        raise BrokerError(f"{settings.broker} does not let this login read {ROOT}/#")
    return heard


def _summarise(device: str, heard: dict[str, bytes]) -> dict[str, Any]:
    try:
        health, faults = _Health.model_validate_json(heard.get("health", b"")), []
    except ValidationError:
        health, faults = _Health(incidents=[]), ["its health is missing or unreadable"]
    alarms = [each.model_dump() for each in health.incidents if is_alarm(each.model_dump())]
    faults += [f"{a['source']}: {a['reason']}" for a in alarms if a["type"] == "fault"]
    faults += [f"{name} is stalled" for name in health.stalled]
    return {
        "device": device,
        "online": heard.get("status") == b"online",
        "alarms": [alarm for alarm in alarms if alarm["type"] != "fault"],
        "faults": faults + [part.problem for part in (health.mqtt, health.clock) if part.problem],
        "paused": bool(health.pauses),
        "fps": {name: camera.fps for name, camera in health.cameras.items()},
        "version": health.version,
        "time": health.time,
    }
