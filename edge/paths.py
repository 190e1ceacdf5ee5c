"""Paths for native libraries, which crash on a name that is not UTF-8, as old zip files hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def printable_path(path: Path) -> Iterator[Path]:
    """`path` itself, or a link to it that lasts long enough to open it."""
    if str(path).isprintable():
        yield path
        return
    from tempfile import TemporaryDirectory  # each decoder process would pay for this import

    with TemporaryDirectory() as folder:
        link = Path(folder, f"link{path.suffix}".encode(errors="replace").decode())
        link.symlink_to(path.absolute())
        yield link
