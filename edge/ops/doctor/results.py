"""What a check is given, and what it yields."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from edge.config import DEFAULT_CONFIG, Config

GOOD_FPS = 5  # a fall takes about a second, and the rules need to see it happen
RELOAD_FIX = "Run `sudo systemctl reload edgewatch`."


@dataclass(frozen=True)
class Box:
    config: Config
    config_path: Path
    health: dict[str, Any] | None  # of the service, if it is running

    @property
    def installed(self) -> bool:
        """Whether this is the configuration that systemd runs."""
        return self.config_path.resolve() == DEFAULT_CONFIG.resolve()


class Result(NamedTuple):
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str | None = None


Results = Iterator[Result]


def ok(message: str) -> Result:
    return Result("ok", message)


def warn(message: str, fix: str) -> Result:
    return Result("warn", message, fix)


def fail(message: str, fix: str) -> Result:
    return Result("fail", message, fix)


def advice(problem: str, by_phrase: dict[str, str], otherwise: str) -> str:
    return next((fix for phrase, fix in by_phrase.items() if phrase in problem), otherwise)
