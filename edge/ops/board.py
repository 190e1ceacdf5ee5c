"""Temperature, throttling and power, as far as the board reports them."""

import re
import subprocess
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from edge.inference.machine import ROOT, read_system_file

# The low bits of a Raspberry Pi's `get_throttled`, which say what is happening now.
_PI_FLAGS = ("under-voltage", "frequency capped", "throttled", "soft temperature limit")
# An AGX Orin has no VDD_IN; these three rails feed its module.
_AGX_RAILS = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")
FRESH_S = 10


def recent_board() -> dict[str, Any]:
    """`read_board` for those who ask often: on a Pi, each reading starts a program or two."""
    return _reading_of(int(time.monotonic() // FRESH_S))


@lru_cache(maxsize=1)
def _reading_of(_spell: int) -> dict[str, Any]:
    return read_board()


def read_board(root: Path = ROOT) -> dict[str, Any]:
    """`temperature_c`, `throttled` (a list of reasons) and `power_w`; unknown ones are left out."""
    readings = {
        "temperature_c": _temperature(root),
        "throttled": _throttling(root),
        "power_w": _jetson_power(root) or _pi_power(),
    }
    return {name: value for name, value in readings.items() if value is not None}


def _temperature(root: Path) -> float | None:
    degrees = [
        _number(zone / "temp") / 1000
        for zone in root.glob("sys/class/thermal/thermal_zone*")
        if read_system_file(zone / "type") != "PMIC-Die"  # a Jetson's, which shows a constant
    ]
    # A sensor that is powered down reads as nothing, or as -256.
    return max((round(each, 1) for each in degrees if each and -100 < each < 200), default=None)


def _throttling(root: Path) -> list[str] | None:
    files = root.glob("sys/devices/platform/soc*/*firmware/get_throttled")
    flags = "".join(map(read_system_file, files)) or _vcgencmd("get_throttled")
    if found := re.fullmatch(r"(?:throttled=0x)?([0-9a-f]+)", flags):
        return [name for bit, name in enumerate(_PI_FLAGS) if int(found[1], 16) >> bit & 1]
    limits = {
        kind: _number(device / "cur_state")
        for device in sorted(root.glob("sys/class/thermal/cooling_device*"))
        if "freq" in (kind := read_system_file(device / "type"))  # not the fans
    }
    return [f"{kind} slowed by heat" for kind, step in limits.items() if step] if limits else None


def _jetson_power(root: Path) -> float | None:
    watts = {}
    for label in root.glob("sys/class/hwmon/hwmon*/in*_label"):
        channel = label.name.removeprefix("in").removesuffix("_label")
        millivolts = _number(label.with_name(f"in{channel}_input"))
        milliamps = _number(label.with_name(f"curr{channel}_input"))
        watts[read_system_file(label)] = millivolts * milliamps / 1e6
    return round(watts.get("VDD_IN") or sum(watts.get(rail, 0) for rail in _AGX_RAILS), 2) or None


def _pi_power() -> float | None:
    """The rails of a Pi 5's power chip. USB devices and HATs are fed around it."""
    values = dict(re.findall(r"(\w+) \w+\(\d+\)=(\d+\.\d+)", _vcgencmd("pmic_read_adc")))
    watts = sum(
        float(amps) * float(values.get(f"{name[:-2]}_V", 0))
        for name, amps in values.items()
        if name.endswith("_A")
    )
    return round(watts, 2) or None


def _vcgencmd(question: str) -> str:
    try:
        done = subprocess.run(["vcgencmd", question], capture_output=True, text=True, timeout=1)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip()


def _number(path: Path) -> int:
    try:
        return int(read_system_file(path))
    except ValueError:
        return 0
