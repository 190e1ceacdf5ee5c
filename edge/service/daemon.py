"""The service's life under systemd: start, watchdog, reload and stop."""

import contextlib
import logging
import math
import queue
import signal
import time
from pathlib import Path
from typing import Any

from edge.config import load_config
from edge.errors import EdgewatchError, InputError
from edge.memory import return_free_memory, share_one_heap
from edge.ops.notify import notify, watchdog_period_s
from edge.service.service import Service
from edge.service.state_disk import disk_is_missing

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 0.5
_REPORT_EVERY_S = 2.0
_GIVE_UP_AFTER_S = 60.0
_TIDY_AFTER_S = 5.0


def serve(config_path: Path, signals: queue.SimpleQueue[int]) -> None:
    """Runs until `signals` brings anything but SIGHUP."""
    share_one_heap()
    config = load_config(config_path)
    try:
        service = Service(config, reload=lambda: signals.put(signal.SIGHUP))
    except InputError as error:
        if disk_is_missing(config.state_dir):  # after status 2 nobody would try again
            raise EdgewatchError(f"the disk of {config.state_dir} is missing: {error}") from error
        raise InputError(f"{config_path}: {error}") from error
    try:
        service.start()
        notify("READY=1")
        while _supervise(service, signals) == signal.SIGHUP:
            notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            _reload(service, config_path)
            notify("READY=1")
    finally:
        notify("STOPPING=1")
        service.stop()


def _reload(service: Service, config_path: Path) -> None:
    try:
        service.reconfigure(load_config(config_path))
    except (EdgewatchError, OSError) as error:
        log.error("not reloaded; the old configuration runs on. %s", error)
        service.reload_problem = str(error)
    else:
        log.info("reloaded %s", config_path)


def _supervise(service: Service, signals: queue.SimpleQueue[int]) -> int:
    """Feeds the watchdog while every worker makes progress, and returns the next signal."""
    healthy_at = report_at = time.monotonic()
    report_every_s = min(_REPORT_EVERY_S, watchdog_period_s() / 4)
    tidy_at = healthy_at + _TIDY_AFTER_S
    while True:
        if time.monotonic() > tidy_at:
            return_free_memory()
            tidy_at = math.inf
        service.check()
        if time.monotonic() >= report_at:
            report_at = time.monotonic() + report_every_s
            health = service.own_health()
            if not health["stalled"]:
                healthy_at = time.monotonic()
                notify("WATCHDOG=1", f"STATUS={status_line(health)}")
            elif time.monotonic() - healthy_at < _GIVE_UP_AFTER_S:
                notify(f"STATUS={status_line(health)}")
            else:  # no watchdog has acted, so this is some other supervisor, or none
                raise EdgewatchError(f"giving up: {', '.join(health['stalled'])} stalled")
        with contextlib.suppress(queue.Empty):
            return signals.get(timeout=min(_CHECK_EVERY_S, report_every_s))


def status_line(health: dict[str, Any]) -> str:
    cameras = health["cameras"].values()
    parts = [f"STALLED: {name}" for name in health["stalled"]]
    if cameras:
        working = sum(camera["state"] == "ok" for camera in cameras)
        fps = sum(camera["fps"] for camera in cameras)
        parts.append(f"{working} of {len(cameras)} cameras at {fps:.0f} FPS")
    if health["pir"]:
        parts.append(f"PIR {health['pir']['state']}")
    if not cameras and not health["pir"]:
        parts.append("no camera or PIR is configured")
    parts.append("broker connected" if health["mqtt"]["connected"] else "NO BROKER")
    parts.append(f"{len(health['incidents'])} open incidents")
    if health["reload_problem"]:
        parts.append("the last reload failed")
    return "; ".join(parts)
