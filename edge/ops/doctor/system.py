"""Devices, permissions, clock, disk and board."""

import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge.config import DEFAULT_CONFIG, Config
from edge.delivery.clock import Clock
from edge.ops.board import read_board
from edge.ops.devices import find_cameras, find_serial_ports
from edge.ops.doctor.results import Box, Results, fail, ok, warn
from edge.ops.units import USER, hidden_from_service
from edge.paths import nearest_existing

LEAST_FREE_MB, GOOD_FREE_MB = 50, 500
SLOW_WRITE_S = 0.5
HOT_C = 80


def list_devices() -> Results:
    cameras = [f'camera {name}: source = "{source}"' for source, name in find_cameras().items()]
    ports = [f'serial port: port = "{port}"' for port in find_serial_ports()]
    yield from map(ok, cameras or ["no camera is plugged in"])
    yield from map(ok, ports or ["no serial port is plugged in"])


def check_permissions(box: Box) -> Results:
    """For the installed configuration, as the service's user: root may open anything."""
    user = None
    with suppress(KeyError):
        user = pwd.getpwnam(USER) if box.installed and os.geteuid() == 0 else None
    who = user.pw_name if user else "this user"
    problems = []
    for path, tests in _needs(box.config, box.config_path):
        if box.installed and hidden_from_service(path):
            fix = f"Move it to {DEFAULT_CONFIG.parent} or {box.config.state_dir}."
            problems.append(fail(f"the service cannot see home folders, so not {path}", fix))
        elif os.path.lexists(path) and not may(user, path, tests):
            verb = "write" if "w" in tests else "read"
            owner = user.pw_name if user else "$USER"
            problems.append(
                fail(f"{who} may not {verb} {path}", _grant(owner, path, box.config.state_dir))
            )
    yield from problems or [ok(f"{who} may use every file and device in the configuration")]


def _needs(config: Config, config_path: Path) -> Iterator[tuple[Path, str]]:
    """Each path, with the letters of the `test` options that it must pass."""
    yield config_path, "r"
    yield nearest_existing(config.state_dir), "rwx"
    # Running the service once by hand, as root, leaves files that it cannot open later.
    if os.access(config.state_dir, os.R_OK):
        yield from ((path, "rw") for path in sorted(config.state_dir.glob("*.*")))
    for table in (config.mqtt, config.web):
        yield from ((value, "r") for _, value in table if isinstance(value, Path))
    for camera in config.cameras.values():
        if camera.address.kind in ("file", "v4l2"):
            yield Path(camera.address.location), "rw" if camera.address.live else "r"
        yield from ((Path(model), "rx") for model in camera.models if "/" in model)
    if config.pir:
        yield config.pir.port, "rw"
        if "/" in config.pir.model:
            yield Path(config.pir.model), "rx"


def may(user: pwd.struct_passwd | None, path: Path, tests: str) -> bool:
    identity: dict[str, Any] = {}
    if user:
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
    commands = (["test", f"-{letter}", str(path.absolute())] for letter in tests)
    return all(subprocess.call(command, **identity) == 0 for command in commands)


def _grant(user: str, path: Path, state_dir: Path) -> str:
    quoted = shlex.quote(str(path))
    if path.is_char_device():
        return f"Run: sudo adduser {user} {path.group()}"
    if path.is_relative_to(state_dir):
        return f"Run: sudo chown -R {user}: {shlex.quote(str(state_dir))}"
    if state_dir.is_relative_to(path):
        return "Run `sudo edgewatch install`, or set `state_dir` to a folder that this user owns."
    return f"Run: sudo chgrp -R {user} {quoted} && sudo chmod -R g+rX {quoted}"


def check_clock(box: Box) -> Results:
    problem = box.health["clock"]["problem"] if box.health else Clock().problem()
    now = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    if problem:
        fix = "Run `sudo timedatectl set-ntp true`, and let this box reach a time server."
        yield warn(f"{problem}: events may carry wrong times ({now})", fix)
    else:
        yield ok(now)


def check_disk(box: Box) -> Results:
    folder = nearest_existing(box.config.state_dir)
    free_mb = shutil.disk_usage(folder).free / 1e6
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            began = time.monotonic()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            took = time.monotonic() - began
    except OSError as error:
        fix = "Free some space, check `state_dir`, and look for disk errors in `sudo dmesg`."
        yield fail(f"cannot write in {folder}: {error.strerror}", fix)
        return
    message = f"{folder}: {free_mb:,.0f} MB free, a safe write takes {1000 * took:.0f} ms"
    if free_mb < GOOD_FREE_MB:
        fix = "Free some space, for one with `sudo journalctl --vacuum-size=50M`."
        yield (fail if free_mb < LEAST_FREE_MB else warn)(message, fix)
    elif took > SLOW_WRITE_S:
        yield warn(message, "Each alarm waits that long. Use a better card or an SSD.")
    else:
        yield ok(message)


def check_board() -> Results:
    board = read_board()
    temperature, reasons = board.get("temperature_c"), board.get("throttled", [])
    if "under-voltage" in reasons:
        yield fail("the supply voltage is too low", "Use the maker's power supply and cable.")
    elif reasons or (temperature or 0) >= HOT_C:
        trouble = ", ".join(reasons) or f"{temperature:.0f} °C, close to throttling"
        yield warn(trouble, "Fit a fan, and let air into the case.")
    elif temperature is not None:
        yield ok(f"{temperature:.0f} °C")
