"""Puts one node's packets in order, and says how many samples are missing before each."""

import math
import statistics
from collections import Counter, deque

from edge.pir.protocols.packets import COUNTER_MODULUS, Packet
from edge.pir.windows import RATE_HZ

REORDER_S = 0.5  # how long a packet waits for the ones before it
STALE_SAMPLES = 300  # a counter further back than this has restarted
UNKNOWN_GAP = math.inf
Ordered = tuple[float, Packet]


class Sequencer:
    """For packets with a sample counter."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._next: int | None = None  # unwrapped
        self._boot: int | None = None
        self._old_boot: int | None = None
        self._restarted = self._heard = -math.inf
        self._held: dict[int, tuple[float, Packet]] = {}
        self._passed: deque[int] = deque(maxlen=STALE_SAMPLES)

    def push(self, packet: Packet, counter: int, now: float) -> list[Ordered]:
        if self._next is None:
            return self._restart(packet, counter, now, 0)
        if (
            packet.boot != self._boot
            and packet.boot == self._old_boot
            and now < self._restarted + 2
        ):
            self._counts["late"] += 1
            return []
        half = COUNTER_MODULUS // 2
        ahead = (counter - self._next + half) % COUNTER_MODULUS - half
        plausible = (now - self._heard + 30) * RATE_HZ
        if packet.boot != self._boot or not -STALE_SAMPLES <= ahead <= plausible:
            self._counts["reboots"] += 1
            return self.release(math.inf) + self._restart(packet, counter, now, UNKNOWN_GAP)
        self._heard, position = now, self._next + ahead
        if ahead < 0 or position in self._held:
            seen = ahead >= 0 or position in self._passed
            self._counts["duplicates" if seen else "late"] += 1
            return []
        if not ahead and not self._held:
            return [self._pass(position, packet)]
        self._counts["reordered"] += position < max(self._held, default=position)
        self._held[position] = now, packet
        return self.release(now)

    def release(self, now: float) -> list[Ordered]:
        """The held packets that need wait no longer."""
        ready = []
        while self._held:
            first = min(self._held)
            since, packet = self._held[first]
            patient = now < since + REORDER_S and max(self._held) - first < REORDER_S * RATE_HZ
            if first != self._next and patient:
                break
            del self._held[first]
            ready.append(self._pass(first, packet))
        return ready

    def _pass(self, position: int, packet: Packet) -> Ordered:
        missing = max(position - (self._next or 0), 0)
        self._next = position + len(packet.samples)
        self._passed.append(position)
        return missing, packet

    def _restart(self, packet: Packet, counter: int, now: float, gap: float) -> list[Ordered]:
        self._old_boot, self._boot = self._boot, packet.boot
        self._restarted = self._heard = now
        self._next = counter
        self._pass(counter, packet)
        return [(gap, packet)]


class Pace:
    """A node's rate and gaps, judged from when its samples arrive.

    A stated rate is believed unless a long measurement shows it to be well off, as it is for a node
    that samples in a delay loop.
    """

    MAX_PAUSE_S = 1.5  # a longer one is an outage, and says nothing of the rate
    CATCH_UP_S = 2.0  # nor does the backlog that may follow it
    MAX_AHEAD_S = 3.0  # the longest burst that is told from a gap
    HURRY = 1.2  # times the fastest rate expected: a backlog, which says nothing of the rate
    MAX_BACKLOG_S = 30  # a hurry that lasts this long is the node's own
    MAX_FOLLOWED = 1.8  # a greater hurry may be a simulator, sped up

    def __init__(self, usual_rate_hz: float, is_stated: bool, now: float) -> None:
        self.rate_hz = self.usual_rate_hz = usual_rate_hz
        self.too_fast = False
        self._span_s, self._tolerance = (10, 0.12) if is_stated else (2, 0.05)
        self._rates: deque[float] = deque(maxlen=5)
        self._last = self._span_start = self._covered_until = now
        self._span_samples = self._hurried_s = 0.0
        self._after_outage = False

    def arrive(self, count: int, lost: float, now: float) -> int:
        """Note that `count` samples came after `lost` that did not.

        Returns how many seem to be missing before them, for a node with no counter to tell.
        """
        pause, self._last = now - self._last, now
        self._span_samples += lost
        if pause > 0:
            self._measure(pause, now)
        self._span_samples += count
        covered_until = self._covered_until + count / self.rate_hz
        self._covered_until = min(max(covered_until, now), now + self.MAX_AHEAD_S)
        overdue = now - covered_until
        return round(overdue * self.rate_hz) if overdue > max(0.5, 2 / self.rate_hz) else 0

    def _measure(self, pause: float, now: float) -> None:
        span = now - self._span_start
        wanted_s = self.CATCH_UP_S if self._after_outage else self._span_s
        if span < wanted_s and pause < self.MAX_PAUSE_S:
            return
        rate = self._span_samples / span
        self._span_start, self._span_samples = now, 0
        hurry = rate / max(RATE_HZ, self.usual_rate_hz)
        self._hurried_s = self._hurried_s + span if hurry >= self.HURRY else 0
        lasting = self._hurried_s >= self.MAX_BACKLOG_S
        credible = hurry < (self.MAX_FOLLOWED if lasting else self.HURRY)
        outage = pause >= self.MAX_PAUSE_S
        disturbed, self._after_outage = outage or self._after_outage, outage
        if credible and not disturbed and rate >= 1:
            self._rates.append(rate)
            median = statistics.median_high(self._rates)
            as_usual = math.isclose(median, self.usual_rate_hz, rel_tol=self._tolerance)
            self.rate_hz = self.usual_rate_hz if as_usual else median
        self.too_fast = lasting and rate >= self.HURRY * self.rate_hz
