"""The SQLite file behind the outbox: queued events and open incidents, each with a checksum."""

import itertools
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edge.errors import InputError
from edge.paths import fingerprint, pinned

FORMAT_VERSION = 1
_FORMAT = f"""
BEGIN;
CREATE TABLE events (key INTEGER PRIMARY KEY, body BLOB, crc INT);
CREATE TABLE incidents (key TEXT PRIMARY KEY, body BLOB, crc INT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

# Per table, each key's body; in a write, None deletes the row.
Rows = Mapping[str, Mapping[Any, bytes | None]]


class DamagedError(Exception):
    """The file is not what we wrote. Any other failure is the disk's, and may pass."""


class ReplacedError(OSError):
    """Another file has come to the path, and must be read before it is changed."""

    def __init__(self) -> None:
        super().__init__("it was replaced while in use")


class Database:
    """Connects for each transaction, so a file damaged, deleted or remounted is noticed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._left_as: tuple[int, ...] = ()

    @property
    def replaced(self) -> bool:
        """Whether the path no longer leads to the file as we left it."""
        return fingerprint(self.path) != self._left_as

    def read_into(self, rows: dict[str, dict[Any, bytes]]) -> None:
        """What could be saved is in `rows` even when this raises DamagedError."""
        self._left_as = fingerprint(self.path)
        with self._connect() as connection:
            self._check_format(connection)
            intact = [_read_table(connection, table, rows[table]) for table in rows]
            if not all(intact) or connection.execute("PRAGMA quick_check").fetchone() != (b"ok",):
                raise DamagedError("some of its contents are unreadable")

    def create(self) -> None:
        """It appears whole, so an empty file can only be damage. One that is there is kept."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with pinned(self.path.parent) as folder:
            file = folder / self.path.name
            draft = file.with_suffix(".new")
            if file.exists():
                return
            for stale in (draft, Path(f"{file}-journal")):
                stale.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            with closing(_open(draft)) as connection:
                connection.executescript(_FORMAT)
            # SQLite resolves the pin, so after a mount it may have filled another draft.
            if file.exists() or not folder.samefile(self.path.parent):
                raise ReplacedError
            self._left_as = fingerprint(draft)
            draft.rename(file)
        self._note_own_change()

    def write(self, changes: Rows) -> None:
        """One transaction, which a power cut after its return does not undo."""
        with self._connect() as connection:
            # Asked once it is open: SQLite itself refuses to write a file that moves later.
            if not self._is_ours(fingerprint(self.path)):
                raise ReplacedError
            self._check_format(connection)
            # Unlike a write-ahead log, this leaves one file that a read-only disk can still serve.
            connection.execute("PRAGMA journal_mode = PERSIST")
            connection.execute("PRAGMA journal_size_limit = 1000000")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = FAST")
            connection.execute("BEGIN IMMEDIATE")
            for table, rows in changes.items():
                gone = ((key,) for key, body in rows.items() if body is None)
                kept = ((key, body, _checksum(key, body)) for key, body in rows.items() if body)
                connection.executemany(f"DELETE FROM {table} WHERE key = ?", gone)
                connection.executemany(f"REPLACE INTO {table} VALUES (?, ?, ?)", kept)
            connection.execute("COMMIT")

    def set_aside(self) -> Path:
        with pinned(self.path.parent) as folder:
            file = folder / self.path.name
            if not self._is_ours(fingerprint(file)):
                raise ReplacedError
            names = (Path(f"{file}.damaged-{number}") for number in itertools.count(1))
            aside = file.rename(next(name for name in names if not name.exists()))
            self._left_as = ()
            if (journal := Path(f"{file}-journal")).exists():
                journal.rename(f"{aside}-journal")
        return self.path.with_name(aside.name)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(_open(self.path)) as connection:
                connection.text_factory = bytes
                yield connection
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if _is_damage(error):
                raise DamagedError(str(error)) from error
            raise
        finally:
            self._note_own_change()

    def _is_ours(self, found: tuple[int, ...]) -> bool:
        """The same file as we left, changed or not."""
        return found[:2] == self._left_as[:2]

    def _note_own_change(self) -> None:
        if self._is_ours(now := fingerprint(self.path)):
            self._left_as = now

    def _check_format(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if not 0 < version < 100:
            raise DamagedError(f"its header gives the format as {version}")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, from a newer edgewatch; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade, or move the file away and give up what it holds."
            )


def _open(path: Path) -> sqlite3.Connection:
    """Never makes the file, which would be empty and so pass for damaged."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(address, uri=True, timeout=1, isolation_level=None)


def _is_damage(error: Exception) -> bool:
    # Python has SQLite's error codes only from 3.11.
    of_the_disk = ("disk", "readonly", "unable to open", "locked", "denied")
    return not (
        isinstance(error, sqlite3.OperationalError) and any(w in str(error) for w in of_the_disk)
    )


def _checksum(key: object, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(str(key).encode()))


def _read_table(connection: sqlite3.Connection, table: str, rows: dict[Any, bytes]) -> bool:
    """Read up to the damage from either end; returns whether there was none."""
    intact = True
    for order in ("ASC", "DESC"):
        try:
            for key, body, crc in connection.execute(
                f"SELECT key, body, crc FROM {table} ORDER BY rowid {order}"
            ):
                key = key.decode(errors="replace") if isinstance(key, bytes) else key
                if isinstance(body, bytes) and _checksum(key, body) == crc:
                    rows[key] = body
                else:
                    intact = False
            break
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
            intact = False
    return intact
