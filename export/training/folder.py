"""A run's folder: the state that lets it resume after a kill, and its result."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from edge.errors import InputError
from edge.ops.files import write_atomically

FORMAT = 1


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    share: float = 0.0  # of the schedule
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each validation


class RunFolder:
    """Belongs to one set of `settings`: a run with others neither resumes nor overwrites it."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.best = path, path / "best.safetensors"
        self._state, self._result = path / "resume.safetensors", path / "result.json"
        self._settings = json.loads(json.dumps(settings))
        path.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with (self.path / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is training in {self.path}") from None
            yield

    def result(self) -> dict[str, Any] | None:
        if not self._result.exists():
            return None
        return self._checked(self._result.read_bytes(), self._result)

    def finish(self, result: dict[str, Any]) -> None:
        write_atomically(self._result, self._note(result).encode())
        self._state.unlink()

    def save(self, progress: Progress, tensors: dict[str, Tensor]) -> None:
        note = {"run": self._note({"progress": asdict(progress)})}
        write_atomically(self._state, safetensors.torch.save(tensors, note))

    def resume(self) -> tuple[Progress, dict[str, Tensor]]:
        """Where the run stopped; at the start, and without tensors, if it is new."""
        if not self._state.exists():
            if self.best.exists():
                raise InputError(f"{self.best} would be overwritten; choose another --out")
            return Progress(), {}
        try:
            with safetensors.safe_open(self._state, "pt") as file:
                note = self._checked((file.metadata() or {}).get("run", ""), self._state)
            return Progress(**note["progress"]), safetensors.torch.load_file(self._state)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"{self._state} is damaged: {error}") from error

    def _note(self, content: dict[str, Any]) -> str:
        return json.dumps({"format": FORMAT, "settings": self._settings, **content}, indent=1)

    def _checked(self, text: str | bytes, path: Path) -> dict[str, Any]:
        try:
            note = json.loads(text)
            if note["format"] > FORMAT:
                raise InputError(f"{path} has format {note['format']}: upgrade edgewatch to use it")
            stored = dict(note["settings"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not from edgewatch: {error!r}") from error
        for name, value in stored.items():
            if self._settings.get(name) != value:
                raise InputError(
                    f"{self.path} holds a run with {name} = {value}, not "
                    f"{self._settings.get(name)}. Repeat its command, or choose another --out"
                )
        return note
