"""Writing files so that a power cut leaves the old content or the new, never a mix."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge.errors import InputError


def write_atomically(path: Path, content: bytes, mode: int = 0o640) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
        sync(Path(temporary))
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path, refusal: str | None = None) -> Iterator[None]:
    """Be the folder's only writer: wait for another, or raise `refusal` if one is given."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
        except BlockingIOError:
            raise InputError(refusal) from None
        yield
    finally:
        os.close(descriptor)


def hand_over(path: Path, state_dir: Path) -> None:
    """Give what root wrote at `path` to the service, which owns the state folder."""
    if os.geteuid() != 0 or not path.exists():
        return
    owner = state_dir.stat()
    for written in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # the service's own temporary files come and go
            os.lchown(written, owner.st_uid, owner.st_gid)
