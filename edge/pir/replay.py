"""Runs a recording through the service's own monitor, on the recording's time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from edge.findings import Finding
from edge.pir.classifier import Classifier
from edge.pir.monitor import Monitor
from edge.pir.protocols.packets import COUNTER_MODULUS, Packet
from edge.pir.recordings import Stretch, read_recording
from edge.pir.settings import WatchSettings
from edge.pir.windows import HOP, RATE_HZ


def replay_recording(path: Path, model: str | Path, settings: WatchSettings) -> Iterator[Finding]:
    return _replay(read_recording(path), Classifier(model), settings)


def replay_counts(counts: np.ndarray, classifier: Classifier | None) -> Iterator[Finding]:
    """For [sensors, n] at 100 Hz."""
    return _replay([Stretch(counts)], classifier, WatchSettings())


def _replay(
    stretches: Iterable[Stretch], classifier: Classifier | None, settings: WatchSettings
) -> Iterator[Finding]:
    monitor = Monitor(settings, "", 0, classifier)
    for stretch in stretches:
        for first in range(0, stretch.counts.shape[1], HOP):
            samples = stretch.counts[:, first : first + HOP].T.tolist()
            tick = round(stretch.start_s * RATE_HZ) + first
            now = (tick + len(samples)) / RATE_HZ
            packet = Packet(samples, counter=tick % COUNTER_MODULUS, rate_hz=RATE_HZ)
            yield from (finding for _, finding in monitor.tick(now) + monitor.receive(packet, now))
