"""Finds the cameras and serial ports of this box, without opening any."""

import re
from pathlib import Path

from edge.inference.machine import ROOT, read_system_file

_SERIAL_NODES = ("ttyUSB*", "ttyACM*", "ttyAMA*", "ttyTHS*")
_PI_SENSOR = re.compile(r"(imx|ov|arducam)\w+")


def find_cameras(root: Path = ROOT) -> dict[str, str]:
    """Each camera's `source` and name. Most video nodes of a board are codecs, not cameras."""
    nodes = sorted(root.glob("sys/class/video4linux/*"))
    names = {node: read_system_file(node / "name") for node in nodes}
    on_jetson = [name for name in names.values() if name.startswith("vi-output")]
    cameras = {f"csi:{number}": name for number, name in enumerate(on_jetson)}
    for node, name in names.items():
        bus = (node / "device/subsystem").resolve().name
        if node.name.startswith("v4l-subdev"):
            if _PI_SENSOR.match(name) and not on_jetson:
                cameras["libcamera:"] = name
        elif bus in ("usb", "pci") and read_system_file(node / "index") == "0":
            cameras[_lasting_name(root, root / "dev" / node.name)] = name
    return cameras


def find_serial_ports(root: Path = ROOT) -> list[str]:
    nodes = (node for pattern in _SERIAL_NODES for node in sorted(root.glob(f"dev/{pattern}")))
    return [_lasting_name(root, node) for node in nodes]


def _lasting_name(root: Path, node: Path) -> str:
    """A link that survives replugging, where there is one."""
    folders = ("*/by-id", "edgewatch", "*/by-path")
    links = (link for folder in folders for link in sorted(root.glob(f"dev/{folder}/*")))
    best = next((link for link in links if link.resolve() == node.resolve()), node)
    return f"/{best.relative_to(root)}"
