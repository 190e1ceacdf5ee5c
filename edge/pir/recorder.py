"""Guides someone through labelled takes, showing both sensors live."""

import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from edge.errors import EdgewatchError, InputError
from edge.pir.link import POLL_S, Link
from edge.pir.monitor import Monitor
from edge.pir.protocols.packets import Packet
from edge.pir.recordings import write_recording
from edge.pir.settings import PirSettings
from edge.pir.windows import OTHER, RATE_HZ, TAKE, WINDOW

CUE_S = 2.5  # into the take
ATTEMPTS = 3
BARS = "▁▂▃▄▅▆▇█"
INSTRUCTIONS = {  # how to get ready, and what to do on the cue
    "sit": ("Stand by a seat under the sensors", "Sit down, then keep still"),
    "stand": ("Sit under the sensors", "Stand up"),
    "walk": ("Stand to one side", "Walk across and about"),
    "run": ("Stand well to one side", "Run across"),
    "fall": ("Stand by a crash mat under the sensors", "Fall on the mat, then lie still"),
    OTHER: ("Go under the sensors", "Do anything else: bend, wash, dry yourself, use the door"),
}


class Recorder:
    def __init__(self, settings: PirSettings, link: Link, node_name: str | None) -> None:
        self._link = link
        self._monitor = Monitor(settings, "", time.monotonic())
        nodes = {node.name: node for node in self._monitor.rooms}
        name = node_name or (next(iter(nodes)) if len(nodes) == 1 else "")
        if name not in nodes:
            raise InputError(f"say which node to record with --node: {', '.join(nodes)}")
        self._node = nodes[name]
        self._room = self._monitor.rooms[self._node]
        self._backlog: deque[Packet] = deque()
        self._is_live = sys.stderr.isatty()

    def record(self, folder: Path, labels: Sequence[str], pause_s: float) -> list[Path]:
        """One take for each of `labels`, saved as it is made, in folder/LABEL/."""
        self._listen(POLL_S, lambda _: "waiting for samples")  # before anyone is told to get ready
        saved: list[Path] = []
        for number, label in enumerate(labels, 1):
            for _ in range(ATTEMPTS):
                counts = self._take(f"[{number}/{len(labels)}] {label}", label, pause_s)
                if counts is not None:
                    break
                self._say("No movement was seen, or samples were lost. Once more.")
            else:
                raise EdgewatchError(
                    f"{ATTEMPTS} takes of '{label}' held no movement or had gaps: check the "
                    f"sensors' aim and the radio link. {len(saved)} takes are saved in {folder}."
                )
            names = (folder / label / f"{index:03}.csv" for index in count(1))
            saved.append(next(path for path in names if not path.exists()))
            write_recording(saved[-1], counts, simulated=False)
            self._say(f"Saved {saved[-1]}")
        return saved

    def _take(self, title: str, label: str, pause_s: float) -> np.ndarray | None:
        ready, act = INSTRUCTIONS.get(label, ("Get ready", f"Now: {label}"))
        self._say(f"{title}. {ready}, and wait for the bell.")
        self._listen(pause_s + CUE_S, lambda left_s: f"{left_s:.0f} s to go")
        self._say(f"\a{act}.")
        self._listen(TAKE / RATE_HZ - CUE_S, lambda _: "recording")
        return self._room.window(self._node, TAKE)

    def _listen(self, seconds: float, caption: Callable[[float], str]) -> None:
        """Wait on the samples' own clock."""
        until = self._node.seen_s + seconds
        while self._node.seen_s < until:
            now = time.monotonic()
            if self._backlog:
                self._monitor.receive(self._backlog.popleft(), now)
                continue
            self._monitor.tick(now, self._link.problem, self._link.hint)
            if problem := self._link.problem or self._monitor.health()[self._node.name]["problem"]:
                advice = "; stop the edgewatch service first" if "in use" in problem else ""
                raise InputError(f"cannot record: {problem}{advice}")
            self._draw(caption(until - self._node.seen_s))
            time.sleep(POLL_S)
            self._backlog.extend(self._link.poll(time.monotonic()))

    def _draw(self, caption: str) -> None:
        if not (self._is_live and self._node.sensors):
            return
        width = max(shutil.get_terminal_size().columns - 10, 10)
        rows = [
            sparkline(counts[-WINDOW:], sensor.rest, width)
            for node in self._room.pair(self._node)
            for counts, sensor in zip(node.signal, node.sensors, strict=True)
        ]
        lines = [*(f"sensor {number} {row}" for number, row in enumerate(rows, 1)), caption]
        # The cursor returns to the top of the view, where the next drawing or message replaces it.
        print(
            "\x1b[J" + "\n".join(lines) + f"\r\x1b[{len(rows)}A",
            end="",
            file=sys.stderr,
            flush=True,
        )

    def _say(self, text: str) -> None:
        print("\x1b[J" * self._is_live + text, file=sys.stderr, flush=True)


def sparkline(counts: np.ndarray, rest: float, width: int) -> str:
    """On a fixed scale with the resting level in the middle, so that noise looks small."""
    shown = counts[:: -(-WINDOW // width)] / max(2 * rest, 1)
    return "".join(BARS[level] for level in np.clip(shown * len(BARS) - 0.5, 0, 7).astype(int))
