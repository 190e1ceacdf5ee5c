"""Whether each PIR node is heard. A running service is asked instead, since it holds the port."""

import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from edge.inference.machine import read_system_file
from edge.ops.doctor.results import RELOAD_FIX, Box, Results, advice, fail, ok, warn
from edge.pir.link import POLL_S, Link
from edge.pir.monitor import Monitor
from edge.pir.sensor import STUCK_S
from edge.pir.settings import PirSettings

LISTEN_S = STUCK_S + 3.0  # long enough to tell an unwired sensor from an empty room
CONSOLES = Path("/sys/class/tty/console/active")
PIR_FIXES = {
    "missing": "Plug the coordinator in, and take `port` from the list above.",
    "permission": "Do what the permissions check says, then log in again.",
    "in use": "Stop the other program; `sudo fuser -v PORT` names it.",
    "wiring": "Check that sensor's supply, ground and signal wires: see docs/pir.md.",
    "baud": "Set `protocol` and `baud` under [pir] to what the coordinator sends.",
}
NODE_FIX = "Check the node's power and radio range, and its `address` under [pir.nodes]."


def check_pir(box: Box) -> Results:
    settings = box.config.pir
    if settings is None:
        return
    if settings.port.resolve().name in read_system_file(CONSOLES).split():
        yield fail(
            f"{settings.port} is also the kernel's console",
            "Remove its console= from the kernel's command line; on a Pi, use raspi-config.",
        )
    heard = _listen(settings) if box.health is None else box.health.get("pir")
    if not heard:
        yield warn("the running service does not have it yet", RELOAD_FIX)
        return
    for name, node in heard["nodes"].items():
        if node["state"] == "ok":
            yield ok(f"{name}: {len(node['sensors'])} sensors at {node['rate_hz']:.0f} Hz")
            if not (node["sees_falls"] if box.health else len(node["sensors"]) > 1):
                fix = "Add a second sensor, or train on real falls: see docs/pir.md."
                yield warn(f"{name}: it reports presence, but cannot recognise a fall", fix)
        else:
            problem = node["problem"] or "no samples yet"
            yield fail(f"{name}: {problem}", advice(problem, PIR_FIXES, NODE_FIX))
    for address in heard["unlisted"]:
        yield warn(f"node {address} is heard but ignored", "Give it a [pir.nodes.NAME] table.")


def _listen(settings: PirSettings) -> Mapping[str, Any]:
    began = now = time.monotonic()
    monitor = Monitor(settings, "", began)
    with closing(Link(settings.model_copy(update={"permit_join_s": 0}))) as link:
        while not link.problem and now < began + settings.silence_s + LISTEN_S:
            time.sleep(POLL_S)
            now = time.monotonic()
            for packet in link.poll(now):
                monitor.receive(packet, now)
            monitor.tick(now, hint=link.hint)
            waiting = any(node["state"] == "starting" for node in monitor.health().values())
            if now > began + LISTEN_S and not waiting:
                break
    if link.problem:
        return {"nodes": {"port": {"state": "fault", "problem": link.problem}}, "unlisted": []}
    return {"nodes": monitor.health(), "unlisted": monitor.unlisted}
