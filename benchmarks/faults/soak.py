"""Four RTSP cameras and a PIR node under rolling faults: is each noticed, and does anything leak?

python -m benchmarks.faults.soak --minutes 60
"""

import argparse
import signal
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.faults.box import Box
from benchmarks.faults.broker import Mosquitto, Subscriber
from benchmarks.faults.cameras import RtspCameras, encode, faulty_clips
from benchmarks.processes import markdown_table
from edge.demo.scene import scene_frames
from edge.pir.simulator.radio import SimulatedPort
from edge.pir.simulator.scenes import simulate

NOTICE_LIMIT_S = 15
PATIENCE_S = 60
REST_S = 8
MEMORY_GROWTH_LIMIT = 1.05


class Trouble(NamedTuple):
    name: str
    source: str | None  # who must raise a fault
    cause: Callable[[], object]
    mend: Callable[[], object]


class Usage(NamedTuple):
    """Of the service and its decoders together."""

    memory_mb: float
    threads: int
    descriptors: int


class Node:
    """A PIR node that can be unplugged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._counts = np.tile(simulate([(1, "walk"), (8, "leave")], 60), 30)

    def plug(self) -> None:
        self._port = SimulatedPort(link=self.path)
        self._port.play_in_background(self._counts)

    def unplug(self) -> None:
        self._port.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--model", default="fall")
    args = parser.parse_args()
    clips = faulty_clips()
    still = dict.fromkeys(("still", "picture"), clips["healthy"])
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        broker = cleanup.enter_context(Mosquitto(folder))
        steady = cleanup.enter_context(RtspCameras(folder, still | {"busy": busy_clip()}))
        shaky = cleanup.enter_context(RtspCameras(folder, {"link": clips["healthy"]}))
        node = Node(folder / "serial")
        node.plug()
        cleanup.callback(node.unplug)
        urls = {name: steady.url(name) for name in (*still, "busy")} | {"link": shaky.url("link")}
        cameras = {name: {"source": url, "model": args.model} for name, url in urls.items()}
        heard = broker.subscribe("edgewatch/box/events")
        box = cleanup.enter_context(
            Box(folder, broker.url, cameras=cameras, pir={"port": node.path})
        )
        show = partial(steady.show, "picture")
        troubles = [
            *(
                Trouble(name, "picture", partial(show, clip), partial(show, clips["healthy"]))
                for name, clip in clips.items()
                if name != "healthy"
            ),
            Trouble("camera hangs", "link", shaky.hang, partial(shaky.hang, False)),
            Trouble("camera vanishes", "link", shaky.stop, shaky.start),
            Trouble("serial unplugged", "pir", node.unplug, node.plug),
            Trouble("broker restarts", None, broker.stop, broker.start),
            Trouble("reload", None, partial(box.process.send_signal, signal.SIGHUP), time.time),
        ]
        return soak(box, heard, troubles, args.minutes)


def busy_clip() -> bytes:
    return encode(image for index, image in enumerate(scene_frames()) if index % 3 != 2)


def soak(box: Box, heard: Subscriber, troubles: list[Trouble], minutes: float) -> int:
    noticed: dict[str, list[float]] = defaultdict(list)
    mended: dict[str, list[float]] = defaultdict(list)
    usage = []
    printed = 0
    seconds_until(lambda: "READY=1" in box.notified)
    deadline = time.monotonic() + 60 * minutes
    for trouble in cycle(troubles):
        time.sleep(REST_S)
        usage.append(measure(box.process.pid))
        if time.monotonic() > deadline:
            break
        to_notice, to_mend = inflict(trouble, box, heard)
        noticed[trouble.name].append(to_notice)
        mended[trouble.name].append(to_mend)
        print(f"{trouble.name}: {to_notice:.1f} s, {to_mend:.1f} s, {usage[-1]}", flush=True)
        for event in from_untouched_cameras(heard)[printed:]:
            printed += 1
            print(event, flush=True)
    rows = [
        [name, len(times), f"{max(times):.1f}" if any(times) else "-", f"{max(mended[name]):.1f}"]
        for name, times in noticed.items()
    ]
    print(markdown_table(["Fault", "Times", "Slowest alarm, s", "Slowest recovery, s"], rows))
    bystanders = from_untouched_cameras(heard)
    falls = heard.events(type="fall", state="start", source="busy")
    print(f"{len(falls)} falls delivered; {len(bystanders)} fault events from untouched cameras")
    in_time = max(map(max, noticed.values())) <= NOTICE_LIMIT_S
    recovered = max(map(max, mended.values())) < PATIENCE_S
    return 0 if is_flat(usage) and in_time and recovered and not bystanders else 1


def from_untouched_cameras(heard: Subscriber) -> list[dict]:
    return [event for event in heard.events(type="fault") if event["source"] in ("still", "busy")]


def inflict(trouble: Trouble, box: Box, heard: Subscriber) -> tuple[float, float]:
    """Seconds until the subscriber hears of it, and from mending it until the box is well."""

    def alarms() -> int:
        return len(heard.events(type="fault", state="start", source=trouble.source))

    before = alarms()
    trouble.cause()
    to_notice = seconds_until(lambda: alarms() > before) if trouble.source else 0.0
    time.sleep(3)
    trouble.mend()
    return to_notice, seconds_until(lambda: box.health()["ok"])


def seconds_until(condition: Callable[[], bool]) -> float:
    began = time.monotonic()
    while not condition() and time.monotonic() - began < PATIENCE_S:
        time.sleep(0.25)
    return time.monotonic() - began


def measure(pid: int) -> Usage:
    service, total = psutil.Process(pid), np.zeros(3, int)
    for each in (service, *service.children(recursive=True)):
        with suppress(psutil.Error):
            memory = each.memory_info()
            total += memory.rss - memory.shared, each.num_threads(), each.num_fds()
    return Usage(round(int(total[0]) / 1e6, 1), int(total[1]), int(total[2]))


def is_flat(usage: list[Usage]) -> bool:
    """Compares the last quarter with the second; the first is for warming up."""
    quarters = [
        Usage(*map(statistics.median, zip(*part, strict=True)))
        for part in np.array_split(np.array(usage), min(4, len(usage)))
    ]
    rows = [[number + 1, *(f"{value:.0f}" for value in q)] for number, q in enumerate(quarters)]
    print(markdown_table(["Quarter", "Private memory, MB", "Threads", "Descriptors"], rows))
    early, late = quarters[1], quarters[-1]
    steady = late.threads <= early.threads and late.descriptors <= early.descriptors
    return steady and late.memory_mb <= MEMORY_GROWTH_LIMIT * early.memory_mb


if __name__ == "__main__":
    raise SystemExit(main())
