"""Carries out commands, whether they come by MQTT, from the page or from `edgewatch ack`."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

from edge.delivery.commands import (
    Answer,
    Command,
    Drill,
    Expect,
    Pause,
    Resume,
    parse_command,
    refusal,
)
from edge.delivery.incidents import Incidents
from edge.delivery.ledger import Ledger
from edge.errors import InputError
from edge.names import spelled_as

_REMEMBERED_IDS = 1000


class Desk:
    def __init__(
        self, ledger: Ledger, rooms: Callable[[], Sequence[str]], on_expect: Callable[[dict], None]
    ) -> None:
        self._ledger = ledger
        self._rooms = rooms
        self._on_expect = on_expect
        self._obeyed: deque[str] = deque(maxlen=_REMEMBERED_IDS)

    def obey(self, payload: Any, by: str) -> dict[str, Any]:
        """The reply. Bad input is a refusal, never an exception."""
        command = None
        try:
            command = parse_command(payload)
            if command.id in self._obeyed:
                raise InputError(f"the command with id {command.id!r} was carried out already")
            reply = {"ok": True} | self._carry_out(command, command.by or by)
            if command.id:
                self._obeyed.append(command.id)
        except InputError as error:
            reply = refusal(error)
        return reply | {"id": command.id} if command and command.id else reply

    def _carry_out(self, command: Command, by: str) -> dict[str, Any]:
        if isinstance(command, Expect):
            request_id = command.id or uuid.uuid4().hex[:16]
            request = command.model_dump(include={"sign", "within_s", "camera"})
            self._on_expect(request | {"request_id": request_id})
            return {"request": request_id}
        with self._ledger.changing() as incidents:
            now = time.monotonic()
            match command:
                case Answer():
                    return _answer(incidents, command, by, now)
                case Pause(room=room, minutes=minutes):
                    granted = incidents.pauses.begin(self._known(room), minutes, by, now)
                    return {"minutes": granted, "until": incidents.timestamp(now + 60 * granted)}
                case Resume(room=room):
                    incidents.pauses.end(self._known(room), now)
                    incidents.tick(now)
                case Drill(room=room):
                    drill = incidents.drill(self._known(room) or self._rooms()[0], by, now)
                    return {"incidents": [drill]}
        return {}

    def _known(self, room: str | None) -> str | None:
        return None if room is None else known_room(room, self._rooms())


def known_room(room: str, rooms: Collection[str]) -> str:
    """`room` as the box spells it."""
    if (room := spelled_as(room, rooms)) not in rooms:
        raise InputError(f"no room {room!r}; this box watches: {', '.join(rooms)}")
    return room


def _answer(incidents: Incidents, command: Answer, by: str, now: float) -> dict[str, Any]:
    found = [each for each in dict.fromkeys(command.incident) if incidents.is_open(each)]
    if not found:
        raise InputError(f"no such open incident: {', '.join(command.incident) or 'none named'}")
    act = incidents.acknowledge if command.command == "ack" else incidents.resolve
    for incident_id in found:
        act(incident_id, by, now)
    return {"incidents": found}
