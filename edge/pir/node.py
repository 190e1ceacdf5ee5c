"""One radio node: its packets become an even 100 Hz signal, half a second at a time."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from edge.pir.protocols.packets import Packet, Sample
from edge.pir.sensor import HOP_S, Sensor
from edge.pir.sequencing import Ordered, Pace, Sequencer
from edge.pir.settings import WatchSettings
from edge.pir.windows import HOP, MAX_BRIDGED_S, RATE_HZ, TAKE, WINDOW, interpolate

MAX_BRIDGED_SHARE = 0.25  # of a window
KEPT = TAKE + 4 * HOP  # the slack lines a window up with that of a second node
BROKEN_S = 30  # by which the time without a usable window has outrun the time with one
MAX_COUNTED_GAP_S = 5  # so that a replug, however late, does not leave a node looking lossy
MIN_RATE_HZ = 8
COUNTS = ("samples", "lost", "duplicates", "reordered", "late", "reboots", "long_gaps", "misshapen")


class Node:
    def __init__(self, name: str, settings: WatchSettings, now: float) -> None:
        self.name = name
        self.counts = Counter(dict.fromkeys(COUNTS, 0))
        self.heard = now  # or when we began to listen
        self.sensors: list[Sensor] = []
        self.signal = np.empty((0, 0), np.float32)  # the latest samples, with no long gap
        self.signal_end = now
        self.rate_hz: float = RATE_HZ
        self.seen_s = 0.0
        self._settings = settings
        self._sequencer = Sequencer(self.counts)
        self._pace: Pace | None = None
        self._misshapen_run = self._most_sensors = 0
        self._unusable_s = 0.0
        # Samples not yet resampled, and their places in ticks from the start of the next hop.
        self._samples: list[Sample] = []
        self._ticks: list[float] = []
        self._bridged: deque[float] = deque([0.0], maxlen=WINDOW // HOP + 1)

    def receive(self, packet: Packet, now: float) -> Iterator[None]:
        """Yields each time that the signal has grown by a hop."""
        if packet.counter is None:
            return self._take([(0, packet)], now)
        return self._take(self._sequencer.push(packet, packet.counter, now), now)

    def tick(self, now: float) -> Iterator[None]:
        return self._take(self._sequencer.release(now), now)

    def window(self, end: float, length: int) -> np.ndarray | None:
        """The samples up to `end`, unless too many are missing or a sensor is stuck."""
        stop = self.signal.shape[1] - round((self.signal_end - end) * RATE_HZ)
        if stop < length or self._too_sparse() or any(sensor.problem for sensor in self.sensors):
            return None
        return self.signal[:, stop - length : stop]

    @property
    def still_s(self) -> float:
        return min((sensor.still_s for sensor in self.sensors), default=math.inf)

    @property
    def problem(self) -> tuple[str, str] | None:
        """A cause and a reason, as `Fault` takes them."""
        for number, sensor in enumerate(self.sensors, 1):
            if sensor.problem:
                return "stuck", f"sensor {number} {sensor.problem}: check its wiring and supply"
        if self._unusable_s > BROKEN_S:
            return "lossy", "too few samples arrive to recognise a fall: check the node and radio"
        if len(self.sensors) < self._most_sensors:
            return "stuck", "one of the two sensors is no longer sent: check the node"
        if self.rate_hz < MIN_RATE_HZ:
            return "rate", f"{self.rate_hz:.0f} samples a second are too few to recognise a fall"
        if self._pace and self._pace.too_fast:
            return "rate", "samples come too fast: pace the node, or state its true rate_hz"
        return None

    def health(self) -> dict[str, Any]:
        return {
            "rate_hz": round(self.rate_hz, 1),
            "sensors": [
                {key: round(getattr(sensor, key)) for key in ("rest", "noise_floor", "threshold")}
                for sensor in self.sensors
            ],
            **self.counts,
        }

    def _take(self, packets: list[Ordered], now: float) -> Iterator[None]:
        for missing, packet in packets:
            if not self._fits(packet):
                continue
            # All the time that passes counts as unusable, until a usable window earns it back.
            self._count_unusable(min(now - self.heard, MAX_COUNTED_GAP_S))
            self.heard = now
            self._append(packet, self._paced(packet, missing, now))
            while self._ticks[-1] >= HOP - 1:
                self._hop(now)
                yield

    def _fits(self, packet: Packet) -> bool:
        """A line cut short has one value too few; only a lasting change is believed."""
        width = len(packet.samples[0])
        if width != len(self.sensors):
            self._misshapen_run += len(packet.samples)
            if self.sensors and self._misshapen_run < 20:
                self.counts["misshapen"] += len(packet.samples)
                return False
            self.sensors = [Sensor(self._settings.min_swing) for _ in range(width)]
            self._interrupt()
        self._misshapen_run = 0
        return True

    def _paced(self, packet: Packet, missing: float, now: float) -> float:
        stated = packet.rate_hz or self._settings.rate_hz
        usual = stated or packet.usual_rate_hz
        if not self._pace or self._pace.usual_rate_hz != usual:
            self._pace = Pace(usual, stated is not None, now)
        overdue = self._pace.arrive(len(packet.samples), missing if missing < math.inf else 0, now)
        self.rate_hz = self._pace.rate_hz
        return overdue if packet.counter is None else missing

    def _append(self, packet: Packet, missing: float) -> None:
        step = RATE_HZ / self.rate_hz
        self.counts["samples"] += len(packet.samples)
        if missing:
            self.counts["lost"] += int(missing) if missing < math.inf else 0
            if missing > MAX_BRIDGED_S * self.rate_hz:
                self.counts["long_gaps"] += 1
                self._interrupt()
            else:
                self._bridged[-1] += missing * step
        first = self._ticks[-1] + (missing + 1) * step if self._ticks else 0
        self._ticks += [first + index * step for index in range(len(packet.samples))]
        self._samples += packet.samples

    def _hop(self, now: float) -> None:
        ticks = np.array(self._ticks)
        used = int(np.searchsorted(ticks, HOP - 1)) + 1
        hop = interpolate(np.arange(HOP), ticks[:used], np.array(self._samples[:used]).T)
        self.signal = np.hstack([self.signal[:, HOP - KEPT :], hop])
        self.signal_end = now - (ticks[-1] - HOP + 1) / RATE_HZ
        kept = max(used - 2, 0)
        self._samples, self._ticks = self._samples[kept:], (ticks[kept:] - HOP).tolist()
        self._bridged.append(0)
        self.seen_s += HOP_S
        for sensor, counts in zip(self.sensors, hop, strict=True):
            sensor.update(counts)
        self._most_sensors = max(self._most_sensors, len(self.sensors))
        if self.signal.shape[1] >= WINDOW and not self._too_sparse():
            self._count_unusable(-2 * HOP_S)

    def _count_unusable(self, seconds: float) -> None:
        self._unusable_s = min(max(self._unusable_s + seconds, 0), BROKEN_S + 10)

    def _too_sparse(self) -> bool:
        return sum(self._bridged) > MAX_BRIDGED_SHARE * WINDOW

    def _interrupt(self) -> None:
        self._samples, self._ticks = [], []
        self.signal = np.empty((len(self.sensors), 0), np.float32)
        for sensor in self.sensors:
            sensor.interrupt()
