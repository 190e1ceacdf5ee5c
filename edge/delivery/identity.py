"""What tells this box from another of the same name, and keeps two services out of one folder."""

import fcntl
import hashlib
import os
from contextlib import suppress
from pathlib import Path

from edge.errors import EdgewatchError


def box_id(device: str, state_dir: Path) -> str:
    """The same after a restart. Nothing stored would do: SD cards are cloned, addresses are not."""
    digest = hashlib.sha256(os.fsencode(f"{device}\0{state_dir.resolve()}"))
    cards = (link.parent / "address" for link in sorted(Path("/sys/class/net").glob("*/device")))
    for path in (Path("/etc/machine-id"), Path("/proc/sys/kernel/hostname"), *cards):
        with suppress(OSError):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class FolderLock:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir
        self._descriptor: int | None = None
        self._released = False
        self._take()

    def follow(self) -> bool:
        """Lock the folder that the path leads to now; returns whether that has changed."""
        held = self._descriptor
        with suppress(OSError):
            if self._released or (held and os.path.samestat(os.fstat(held), self._path.stat())):
                return False
        self._close()
        self._take()
        return bool(held or self._descriptor)

    def release(self) -> None:
        self._released = True
        self._close()

    def _take(self) -> None:
        try:
            self._path.mkdir(mode=0o750, parents=True, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._close()
            raise EdgewatchError(f"another edgewatch is already running in {self._path}") from None
        except OSError:
            pass  # the outbox reports a failed disk, and alarms go out all the same

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
