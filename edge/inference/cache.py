"""Things that are slow to work out and safe to lose: engines, compiled models and timings.

An entry is one file: a format line, the SHA-256 of the content, then the content. One that is
missing, damaged or of another format reads as absent, and is made again.
"""

import hashlib
import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_FORMAT = b"edgewatch cache 1\n"
_KEPT_PER_KIND = 16

_unwritten: dict[Path, bytes] = {}


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "edgewatch")  # noqa: PTH111 (Path.home raises for a user without one)


class CacheEntry:
    """The entry for `key`: everything that its content depends on."""

    def __init__(self, folder: Path, kind: str, *key: object) -> None:
        self.path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.{kind}"

    def read(self) -> bytes | None:
        try:
            with self.path.open("rb", buffering=0) as stored:
                header, content = stored.read(len(_header(b""))), stored.read()
        except OSError:
            return _unwritten.get(self.path)
        if header != _header(content):
            log.warning("%s is damaged or from another release; making it again", self.path)
            return None
        with suppress(OSError):
            self.path.touch()  # Entries in use are the last to be dropped.
        return content

    def write(self, content: bytes) -> None:
        """What cannot be written is kept in memory, so it only costs time at the next start."""
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as staging:
                staged = Path(staging, self.path.name)
                staged.write_bytes(_header(content) + content)
                staged.replace(self.path)
            by_age = sorted(folder.glob(f"*{self.path.suffix}"), key=lambda p: p.stat().st_mtime)
            for stale in by_age[:-_KEPT_PER_KIND]:
                if stale != self.path:  # A clock that was set back makes the newest look old.
                    stale.unlink()
        except OSError as error:
            log.info("not cached in %s: %s", folder, error.strerror)
            _unwritten[self.path] = content


def _header(content: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(content).digest()
