"""The files of systemd/, fitted to this installation."""

import json
import re
import sys
import sysconfig
from pathlib import Path

import edge
from edge.config import DEFAULT_STATE_DIR
from edge.errors import InputError

USER = "edgewatch"
UNIT = "edgewatch.service"

_CODE = Path(edge.__file__).resolve().parents[1]
_IN_WHEEL = Path(__file__).with_name("systemd")
_HOMES = ("/home", "/root", "/run/user")


def shipped(name: str) -> str:
    folder = _IN_WHEEL if _IN_WHEEL.is_dir() else _CODE / "systemd"
    return (folder / name).read_text(encoding="utf-8")


def own_command() -> Path:
    return Path(sysconfig.get_path("scripts"), "edgewatch")


def hidden_from_service(path: Path) -> bool:
    """The unit's ProtectHome hides these."""
    return any(path.resolve().is_relative_to(home) for home in _HOMES)


def service_unit(command: Path, state_dir: Path) -> str:
    if hidden_from_service(state_dir):
        raise InputError(f"the service cannot see home folders: move state_dir out of {state_dir}")
    code = [command.parents[1]]
    if command == own_command():
        code += [Path(sys.base_prefix), _CODE]
    needed = {folder.resolve() for folder in code if hidden_from_service(folder)}
    openings = [
        f"BindReadOnlyPaths={_word(folder)}\n"
        for folder in sorted(needed)
        if needed.isdisjoint(folder.parents)
    ]
    if state_dir != DEFAULT_STATE_DIR:
        # Without the dash, a disk that is missing at boot would keep the service from starting.
        openings.append(f"ReadWritePaths=-{_word(state_dir)}\n")
    return (
        shipped(UNIT)
        .replace("/usr/bin/env edgewatch", _word(command))
        .replace("ProtectHome=tmpfs\n", "".join(["ProtectHome=tmpfs\n", *openings]))
    )


def starter_config(device: str) -> str:
    return shipped("edgewatch.toml").replace('"room-1"', json.dumps(device, ensure_ascii=False))


def _word(path: Path) -> str:
    if re.search(r"""["'\\:$]""", str(path)) or not str(path).isprintable():
        raise InputError(f"systemd cannot use the path {str(path)!r}: choose a plainer one")
    text = str(path).replace("%", "%%")
    return f'"{text}"' if " " in text else text
