"""Zones drawn on the page. They replace a camera's configured zones until those are edited."""

import logging
import threading
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from edge.errors import InputError
from edge.ops.files import write_atomically
from edge.paths import pinned
from edge.rules.zones import Zone

log = logging.getLogger(__name__)

ZONES_FILE = "zones.json"
Zones = dict[str, Zone]


class _Drawing(BaseModel):
    replaces: Zones
    zones: Zones


class _Drawings(BaseModel):
    format: Literal[1] = 1
    cameras: dict[str, _Drawing] = {}


class DrawnZones:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / ZONES_FILE
        self._lock = threading.Lock()
        self._drawings = _Drawings()
        self.problem: str | None = None
        try:
            self._drawings = self._read(state_dir)
        except InputError as error:
            self.problem = f"{error}, then reload. Until then drawn zones are not in use"

    def of(self, camera: str, configured: Zones) -> Zones:
        drawing = self._drawings.cameras.get(camera)
        return drawing.zones if drawing and drawing.replaces == configured else configured

    def keep(self, camera: str, configured: Zones, zones: Zones) -> None:
        if self.problem:
            raise InputError(self.problem)
        drawn = {camera: _Drawing(replaces=configured, zones=zones)}
        try:
            with self._lock, pinned(self._path.parent) as folder:
                # Read again: a late disk or a restored backup may hold other cameras' zones.
                cameras = self._drawings.cameras | self._read(folder).cameras | drawn
                text = _Drawings(cameras=cameras).model_dump_json(indent=1)
                write_atomically(folder / ZONES_FILE, text.encode())
                self._drawings.cameras |= drawn
        except OSError as error:
            raise InputError(f"cannot save {self._path}: {error.strerror}") from error
        except InputError as error:
            raise InputError(f"{error}, then save again") from error

    def _read(self, folder: Path) -> _Drawings:
        try:
            return _Drawings.model_validate_json((folder / ZONES_FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return _Drawings()
        except (OSError, ValidationError) as error:
            raise InputError(
                f"{self._path} is damaged or from a newer edgewatch; restore or delete it"
            ) from error
