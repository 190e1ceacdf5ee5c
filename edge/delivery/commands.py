"""The commands that a box accepts, and the limits on those that arrive by MQTT."""

import json
import queue
import time
from collections import deque
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from edge.errors import InputError
from edge.settings import Name

MAX_COMMAND_BYTES = 4096
MAX_COMMANDS_PER_S = 20


def _tidied(name: object) -> object:
    """A wide or no-break space in a name, or an empty form field, must not cost an ack."""
    return " ".join(name.split()) or None if isinstance(name, str) else name


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    id: Name | None = None
    by: Annotated[Name | None, BeforeValidator(_tidied)] = None


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


class Answer(Command):
    """It must name its incidents: that is why a replayed one cannot touch a new incident."""

    command: Literal["ack", "resolve"]
    incident: Annotated[list[Name], BeforeValidator(_listed)]


class Pause(Command):
    command: Literal["pause"]
    room: Name | None = None
    minutes: float = Field(15, gt=0)


class Resume(Command):
    command: Literal["resume"]
    room: Name | None = None


class Expect(Command):
    command: Literal["expect"]
    sign: Name
    within_s: float = Field(gt=0, le=3600)
    camera: Name | None = None


class Drill(Command):
    command: Literal["drill"]
    room: Name | None = None


COMMANDS: dict[str, type[Command]] = {
    "ack": Answer,
    "resolve": Answer,
    "pause": Pause,
    "resume": Resume,
    "expect": Expect,
    "drill": Drill,
}


def parse_command(payload: Any) -> Command:
    name = str(payload.get("command")).strip().lower() if isinstance(payload, dict) else ""
    if name not in COMMANDS:
        raise InputError(f'expected a JSON object whose "command" is one of: {", ".join(COMMANDS)}')
    try:
        return COMMANDS[name].model_validate(payload | {"command": name})
    except ValidationError as error:
        mistakes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise InputError("; ".join(mistakes).replace("Value error, ", "")) from error


def refusal(error: object) -> dict[str, Any]:
    return {"ok": False, "error": str(error)}


class CommandInbox:
    """Carries commands from the network thread to the one that obeys them, within the limits."""

    def __init__(self) -> None:
        self._queue: queue.Queue[Any] = queue.Queue(maxsize=2 * MAX_COMMANDS_PER_S)
        self._admitted: deque[float] = deque([-1.0], maxlen=MAX_COMMANDS_PER_S)
        self._warned_at = -1.0
        self.dropped = 0

    def offer(self, message: bytes, retained: bool) -> None:
        """Raises InputError with a refusal worth sending; a flood earns one a second."""
        now = time.monotonic()
        if not message:  # how a retained message is deleted
            return
        full = len(self._admitted) == MAX_COMMANDS_PER_S and now - self._admitted[0] < 1
        if full or self._queue.full():
            self.dropped += 1
            if now - self._warned_at < 1:
                return
            self._warned_at = now
            raise InputError(f"over {MAX_COMMANDS_PER_S} commands a second: the rest are dropped")
        self._admitted.append(now)
        if retained:
            raise InputError("a retained command is ignored: publish it without the retain flag")
        if len(message) > MAX_COMMAND_BYTES:
            raise InputError(f"a command may hold {MAX_COMMAND_BYTES} bytes, not {len(message)}")
        try:
            self._queue.put(json.loads(message))
        except (ValueError, RecursionError) as error:
            raise InputError(f"a command must be JSON: {error}") from error

    def take(self, timeout: float) -> Any:
        """Raises queue.Empty."""
        return self._queue.get(timeout=timeout)
