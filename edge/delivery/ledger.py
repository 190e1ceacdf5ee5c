"""Incidents made thread-safe and durable: each change reaches the outbox as one transaction."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from edge.delivery.clock import Clock
from edge.delivery.incidents import Incidents
from edge.delivery.outbox import Outbox
from edge.delivery.settings import AlarmSettings
from edge.findings import Finding, Origin, Report

log = logging.getLogger(__name__)


class Ledger:
    def __init__(
        self,
        device: str,
        settings: AlarmSettings,
        rooms: Collection[str],
        outbox: Outbox,
        clock: Clock,
        on_event: Callable[[dict], None],
        on_release: Report,
    ) -> None:
        self._outbox = outbox
        self._clock = clock
        self._on_event = on_event
        self._on_release = on_release
        self._lock = threading.Lock()
        self._events: list[dict] = []
        self._records: dict[str, dict | None] = {}
        self._released: list[tuple[Origin, Finding]] = []
        self._incidents = Incidents(
            device, self._emit, clock.to_time, settings, keep=self._keep, release=self._release
        )
        # The `resumed` events go out with the first change, once our owner is ready for them.
        self._incidents.restore(outbox.take_found_incidents(), time.monotonic(), rooms)

    @contextmanager
    def reading(self) -> Iterator[Incidents]:
        with self._lock:
            yield self._incidents

    @contextmanager
    def changing(self) -> Iterator[Incidents]:
        """On leaving, the events are on disk, unless the disk has failed."""
        with self._lock:
            yield self._incidents
            events, records, released = self._events, self._records, self._released
            self._events, self._records, self._released = [], {}, []
            if not events and not records:
                return
            self._outbox.add(events, records)
        self._outbox.flush()
        for event in events:
            _call(self._on_event, event)
        for origin, finding in released:
            _call(self._on_release, origin, finding)

    def _emit(self, event: dict) -> None:
        self._events.append(event | {"time_trusted": self._clock.problem() is None})

    def _keep(self, incident_id: str, record: dict | None) -> None:
        self._records[incident_id] = record

    def _release(self, origin: Origin, finding: Finding) -> None:
        self._released.append((origin, finding))


def _call(callback: Callable[..., None], *arguments: Any) -> None:
    """A listener's failure must not cost the other events theirs, nor the reporter its thread."""
    try:
        callback(*arguments)
    except Exception:
        log.exception("an event's listener failed")
