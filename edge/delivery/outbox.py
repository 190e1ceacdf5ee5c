"""The bounded queue of events that the broker has yet to accept, and the open incidents.

Memory holds all of it and a thread mirrors it to disk, so a disk that is full, read-only,
damaged or hanging costs durability until it recovers, and never an alarm.
"""

import json
import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from edge.delivery.database import DamagedError, Database, ReplacedError
from edge.delivery.incident import PERSON_DOWN, is_alarm
from edge.delivery.payloads import encode

log = logging.getLogger(__name__)

FILE_NAME = "outbox.sqlite"
DISK_PATIENCE_S = 2.0
DISK_HUNG_S = 15.0  # an SD card may stall for seconds and be sound
DISK_RETRY_S = 5.0
DISK_CHECK_S = 1.0
_REMEMBERED_ENDS = 1000
_RANKS = 3


def _rank(event: dict[str, Any]) -> int:
    """Lower ranks are shed first."""
    if event["cause"] in ("repeat", "escalated", "resumed") or not is_alarm(event):
        return 0
    return 2 if event["type"] in PERSON_DOWN else 1


class Outbox:
    """Thread-safe. An event's key orders it, and holds its rank as the remainder by 3.

    `on_reopen` is called before the file is looked for again, with whether it was just replaced,
    and once more when it has been read or made anew.
    """

    def __init__(
        self, state_dir: Path, capacity: int, on_reopen: Callable[[bool], None] = lambda _: None
    ) -> None:
        self._on_reopen = on_reopen
        self._database = Database(state_dir / FILE_NAME)
        self.capacity = capacity
        self._changed = threading.Condition()
        self._events: list[dict[int, bytes]] = [{} for _ in range(_RANKS)]
        self._incidents: dict[str, bytes] = {}
        self._unsaved: dict[str, dict[Any, bytes | None]] = {"events": {}, "incidents": {}}
        self._found: list[dict] = []
        self._ended: deque[str] = deque(maxlen=_REMEMBERED_ENDS)  # an old copy must reopen none
        self._last_key = self._sendable_key = 0
        self._revision, self._saved_revision = 1, 0
        self._loaded = self._closed = False
        self._writing_since: float | None = None
        self._error: str | None = None
        self._unsound: str | None = None  # what is wrong with a file that is yet to be set aside
        self.shed = 0
        self.damage: str | None = None  # what became of the last damaged file
        try:
            self._load()
        except (OSError, sqlite3.Error) as error:
            self._fail(error)
        self._writer = threading.Thread(target=self._mirror, name="outbox", daemon=True)
        self._writer.start()

    def __len__(self) -> int:
        return sum(map(len, self._events))

    @property
    def problem(self) -> str | None:
        """Why events are not reaching the disk."""
        cause = "the disk does not answer" if self._writing_s() > DISK_HUNG_S else self._error
        return f"cannot write {self._database.path}: {cause}" if cause else None

    def add(self, events: Iterable[dict], incidents: Mapping[str, dict | None]) -> None:
        """Queue events and change incidents in one transaction; `flush` lets them be sent."""
        with self._changed:
            for event in events:
                self._append(_rank(event), encode(event))
            for key, record in incidents.items():
                if record is None:
                    self._incidents.pop(key, None)
                    self._ended.append(key)
                else:
                    self._incidents[key] = encode(record)
                self._unsaved["incidents"][key] = self._incidents.get(key)
            self._shed_excess()
            self._touch()

    def flush(self) -> None:
        """Wait until all that was added is on disk, unless the disk has failed or dawdles."""
        with self._changed:
            revision, key = self._revision, self._last_key
            self._changed.wait_for(
                lambda: self._saved_revision >= revision or self._error or self._closed,
                DISK_PATIENCE_S - self._writing_s(),
            )
            self._sendable_key = max(self._sendable_key, key)

    def after(self, key: int, limit: int) -> list[tuple[int, bytes]]:
        """The next sendable events, oldest first."""
        with self._changed:
            keys = range(
                max(key + 1, self._lowest_key() if key == 0 else 0), self._sendable_key + 1
            )
            events = self._events
            found = ((k, events[k % _RANKS][k]) for k in keys if k in events[k % _RANKS])
            return list(islice(found, limit))

    def get(self, key: int) -> bytes | None:
        return self._events[key % _RANKS].get(key)

    def remove(self, keys: Iterable[int]) -> None:
        with self._changed:
            self._discard(keys)
            self._touch()

    def take_found_incidents(self) -> list[dict]:
        """Those that were open before the restart; they come late if the disk does."""
        with self._changed:
            found, self._found = self._found, []
            return found

    def close(self, patience_s: float = 0.3) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._writer.join(patience_s)

    def _lowest_key(self) -> int:
        return min((next(iter(rank)) for rank in self._events if rank), default=self._last_key)

    def _append(self, rank: int, body: bytes) -> None:
        self._last_key = key = (self._last_key // _RANKS + 1) * _RANKS + rank
        self._events[rank][key] = self._unsaved["events"][key] = body

    def _discard(self, keys: Iterable[int]) -> None:
        unsaved = self._unsaved["events"]
        for key in keys:
            # An event that never reached the disk needs no deleting there.
            if self._events[key % _RANKS].pop(key, None) and not unsaved.pop(key, None):
                unsaved[key] = None

    def _shed_excess(self) -> None:
        while (excess := len(self) - self.capacity) > 0:
            rank = next(rank for rank, events in enumerate(self._events) if events)
            # Routine events go in batches, which keeps a full outbox as quick as an empty one.
            count = excess + (self.capacity // 100 if rank == 0 else 0)
            keys = list(islice(self._events[rank], count))
            self._discard(keys)
            self.shed += len(keys)

    def _touch(self) -> None:
        self._revision += 1
        self._changed.notify_all()

    def _writing_s(self) -> float:
        since = self._writing_since
        return 0.0 if since is None else time.monotonic() - since

    def _fail(self, error: Exception) -> None:
        with self._changed:
            if self._error is None:
                log.error("cannot write %s: %s; sending from memory", self._database.path, error)
            self._error = str(error) or repr(error)
            self._changed.notify_all()

    def _load(self) -> None:
        # Only a file that can be made is really absent: a missing disk may yet bring one.
        if not self._database.path.exists():
            self._database.create()
        rows: dict[str, dict[Any, bytes]] = {"events": {}, "incidents": {}}
        try:
            self._database.read_into(rows)
            self._unsound = None
        except DamagedError as error:
            self._unsound = str(error)
        with self._changed:
            self._adopt(rows)
        self._on_reopen(False)  # the disk may have come only just now
        self._set_aside_if_unsound()

    def _adopt(self, rows: dict[str, dict[Any, bytes]]) -> None:
        events = sorted(rows["events"].items())
        if self._last_key:
            # The file came late and its keys may be taken: its events queue again, behind ours.
            ours = {body for rank in self._events for body in rank.values()}
            self._last_key = max(self._last_key, *(key for key, _ in events), 0)
            for key, body in events:
                self._unsaved["events"].setdefault(key, None)
                if body not in ours:
                    self._append(key % _RANKS, body)
        else:
            for key, body in events:
                self._events[key % _RANKS][key] = body
                self._last_key = key
        self._sendable_key = self._last_key
        for key, body in rows["incidents"].items():
            if key in self._ended:
                self._unsaved["incidents"][key] = None
            elif key not in self._incidents:
                self._incidents[key] = body
                self._found.append(json.loads(body))
        self._loaded = True

    def _count_all_as_unsaved(self) -> None:
        with self._changed:
            self._unsaved["incidents"].update(self._incidents)
            for events in self._events:
                self._unsaved["events"].update(events)
            self._touch()

    def _set_aside_if_unsound(self) -> None:
        if self._unsound is not None and self._database.path.exists():
            aside = self._database.set_aside()
            self.damage = f"the outbox was damaged ({self._unsound}) and is kept as {aside}"
            log.error("%s", self.damage)
        self._unsound = None

    def _mirror(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._closed or self._revision > self._saved_revision, DISK_CHECK_S
                )
                closing = self._closed
            try:
                self._save_with_retry()
            except Exception as error:  # whatever it is, it must show as a fault and be retried
                self._fail(error)
                with self._changed:
                    self._changed.wait_for(lambda: self._closed, DISK_RETRY_S)
            if closing:
                return

    def _save_with_retry(self) -> None:
        self._writing_since = time.monotonic()
        try:
            self._save()
        except (OSError, sqlite3.Error):
            self._save()  # a disk that is mounted in the middle of a save fails only that one
        finally:
            self._writing_since = None

    def _save(self) -> None:
        try:
            if replaced := self._loaded and self._database.replaced:
                self._loaded = False
                self._count_all_as_unsaved()
            if not self._loaded:
                self._on_reopen(replaced)
                self._load()
            if self._revision > self._saved_revision:
                self._write()
        except DamagedError as error:
            self._unsound = str(error)
            self._write()

    def _write(self) -> None:
        self._set_aside_if_unsound()
        if not self._database.path.exists():
            if self._database.replaced:  # rather than set aside by us
                raise ReplacedError
            self._count_all_as_unsaved()
            self._database.create()
            self._on_reopen(False)
        with self._changed:
            revision, changes = self._revision, self._unsaved
            self._unsaved = {"events": {}, "incidents": {}}
        try:
            self._database.write(changes)
        except Exception:
            with self._changed:
                self._unsaved = {table: changes[table] | self._unsaved[table] for table in changes}
            raise
        with self._changed:
            self._saved_revision, self._error = revision, None
            self._changed.notify_all()
