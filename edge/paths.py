"""What a path leads to, and other paths that lead there when its own will not do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def nearest_existing(path: Path) -> Path:
    return next(filter(os.path.lexists, (path, *path.absolute().parents)))


def fingerprint(path: Path) -> tuple[int, ...]:
    """Device, inode and ctime: a copy may be written in place and be given the old mtime."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_ctime_ns


@contextmanager
def printable_path(path: Path) -> Iterator[Path]:
    """`path` itself, or a link to it that lasts long enough to open it.

    For native libraries, which crash on a name that is not UTF-8, as old zip files hold.
    """
    if str(path).isprintable():
        yield path
        return
    from tempfile import TemporaryDirectory  # each decoder process would pay for this import

    with TemporaryDirectory() as folder:
        link = Path(folder, f"link{path.suffix}".encode(errors="replace").decode())
        link.symlink_to(path.absolute())
        yield link


@contextmanager
def pinned(folder: Path) -> Iterator[Path]:
    """A short path that stays with this very folder, even if a disk is mounted over it."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    pin = f"/proc/self/fd/{descriptor}"
    try:
        yield Path(pin)
    except OSError as error:
        for name in ("filename", "filename2"):  # messages name the folder as users know it
            if path := getattr(error, name):
                setattr(error, name, str(path).replace(pin, str(folder)))
        raise
    finally:
        os.close(descriptor)
