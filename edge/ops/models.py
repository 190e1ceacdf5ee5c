"""Installed bundles. Each name has a short history, and one atomic write switches its version."""

import contextlib
import logging
import re
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError, ValidationInfo

from edge.bundle import BUILT_IN
from edge.errors import EdgewatchError, InputError
from edge.ops.files import hand_over, locked, sync, write_atomically
from edge.paths import pinned
from edge.settings import beside_config

log = logging.getLogger(__name__)

FORMAT = 1
MAX_CRASHES = 3
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
MODELS_FOLDER = "models"
HISTORY = "history.json"

_attempted: set[Path] = set()  # by this process: a reload is not another start


def _name_or_folder(model: str, info: ValidationInfo) -> str:
    folder = beside_config(Path(model), info)
    is_name = model in BUILT_IN or (NAME.fullmatch(model) and not folder.is_dir())
    return model if is_name else str(folder)


# What `model =` holds: a built-in or installed name, or a bundle's folder.
ModelName = Annotated[str, AfterValidator(_name_or_folder)]


class Version(BaseModel):
    number: int
    installed: datetime
    confirmed: bool = False  # it has run in the service; until then it is on trial
    crashes: int = 0  # starts on trial with no clean stop after them


class History(BaseModel):
    format: int = FORMAT
    versions: list[Version] = Field(default_factory=list)  # the last one is in use
    last_number: int = 0
    last_rollback: str | None = None

    @property
    def on_trial(self) -> Version | None:
        return self.versions[-1] if self.versions and not self.versions[-1].confirmed else None


class _Stamp(BaseModel):
    format: int


class ModelStore:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = Path(state_dir)
        self._folder = self._state_dir / MODELS_FOLDER

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob(f"*/{HISTORY}"))

    def history(self, name: str | Path) -> History:
        """Empty for a path, and for a name that was never installed."""
        path = self._folder / name / HISTORY
        if not NAME.fullmatch(str(name)) or not path.exists():
            return History()
        try:
            text = path.read_bytes()
            if _Stamp.model_validate_json(text).format > FORMAT:
                raise EdgewatchError(f"{path} was written by a newer edgewatch; upgrade this one")
            return History.model_validate_json(text)
        except ValidationError as error:
            raise EdgewatchError(f"{path} is damaged; delete it and install again") from error

    def resolve(self, model: str | Path) -> str | Path:
        """The folder installed under this name; anything else comes back as it is."""
        versions = self.history(model).versions
        return self.folder(str(model), versions[-1]) if versions else model

    def folder(self, name: str, version: Version) -> Path:
        return self._folder / name / str(version.number)

    def earlier(self, name: str) -> str | Path:
        """What a rollback leads to: the version before, or the built-in model of this name."""
        versions = self.history(name).versions
        if not versions:
            raise InputError(f"no model is installed as {name!r}; see `edgewatch model list`")
        if len(versions) == 1 and name not in BUILT_IN:
            raise InputError(f"{name!r} has no earlier version to go back to")
        return self.folder(name, versions[-2]) if len(versions) > 1 else name

    def attempt(self, model: str | Path) -> str | Path:
        """`resolve` for the service. A model on trial that keeps crashing it is rolled back."""
        trial, folder = self.history(model).on_trial, Path(self.resolve(model))
        if trial is None or folder in _attempted:
            return self.resolve(model)
        _attempted.add(folder)
        if trial.crashes >= MAX_CRASHES:
            self.roll_back(model, f"the service died {trial.crashes} times while trying it")
            return self.attempt(model)
        self._update_trial(model, crashes=trial.crashes + 1)
        return folder

    def confirm(self, model: str | Path) -> None:
        """The model has run, so later failures are not its own."""
        self._update_trial(model, confirmed=True)

    def excuse(self, model: str | Path) -> None:
        """The service is stopping as asked, perhaps before any frame could prove the model."""
        self._update_trial(model, crashes=0)

    def roll_back(self, model: str | Path, reason: str = "it failed in the service") -> bool:
        """Give up a model that is on trial, if there is one to go back to."""
        try:
            if not self._trying(model):
                return False
            self.revert(str(model), reason)
        except (EdgewatchError, OSError) as error:
            log.error("Model %s cannot be rolled back: %s", model, error)
            return False
        log.warning("Model %s was rolled back: %s", model, reason)
        return True

    def revert(self, name: str, reason: str) -> None:
        with self._editing(name) as (history, _):
            self.earlier(name)
            history.last_rollback = f"version {history.versions.pop().number}: {reason}"

    def install(self, name: str, fill: Callable[[Path], None]) -> Version:
        """Switch to what `fill` puts in an empty folder. If it raises, nothing has changed."""
        if not NAME.fullmatch(name):
            raise InputError(f"{name!r} cannot name a model: use --name, with letters, digits, _.-")
        with self._staging() as staged:
            fill(staged)
            for path in (*staged.rglob("*"), staged):
                sync(path)
            with self._editing(name) as (history, folder):
                history.last_number += 1
                now = datetime.now(timezone.utc)
                version = Version(number=history.last_number, installed=now)
                target = folder / str(version.number)
                shutil.rmtree(target, ignore_errors=True)  # left by a power cut
                staged.rename(target)
                history.versions = [*_worth_keeping(history.versions), version]
                history.last_rollback = None
        return version

    def _trying(self, model: str | Path) -> bool:
        """A version that this process has not loaded gets neither its credit nor its blame."""
        return bool(self.history(model).on_trial) and self.resolve(model) in _attempted

    def _update_trial(self, model: str | Path, **changes: int) -> None:
        try:
            if self._trying(model):
                with self._editing(str(model)) as (history, _):
                    if self._trying(model):  # still, now that we hold the lock
                        history.versions[-1] = history.versions[-1].model_copy(update=changes)
        except (OSError, EdgewatchError) as error:  # a bad disk must not stop a running model
            log.warning("Cannot record the trial of model %s: %s", model, error)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        staged = self._folder / ".new"
        with locked(self._folder):
            shutil.rmtree(staged, ignore_errors=True)  # left by a crash
            staged.mkdir()
            try:
                yield staged
            finally:
                shutil.rmtree(staged, ignore_errors=True)

    @contextlib.contextmanager
    def _editing(self, name: str) -> Iterator[tuple[History, Path]]:
        """With the name's folder, pinned: a disk mounted meanwhile must not lose its versions."""
        with locked(self._folder / name), pinned(self._folder / name) as folder:
            history = self.history(name)
            self._refuse_if_covered(folder, name)
            yield history, folder
            hand_over(self._folder, self._state_dir)
            write_atomically(folder / HISTORY, history.model_dump_json(indent=1).encode(), 0o644)
            kept = {str(version.number) for version in history.versions}
            for old in folder.iterdir():
                if old.is_dir() and old.name not in kept:
                    shutil.rmtree(old, ignore_errors=True)
            self._refuse_if_covered(folder, name)

    def _refuse_if_covered(self, pin: Path, name: str) -> None:
        if not pin.samefile(self._folder / name):
            raise EdgewatchError(f"{self._state_dir} was replaced just now; try again")


def _worth_keeping(versions: list[Version]) -> list[Version]:
    """The two latest, and the last that is known to run."""
    proven = [version for version in versions if version.confirmed][-1:]
    return [version for version in versions if version in versions[-2:] + proven]
