"""Puts a finished bundle in its place, so that a reader or a kill finds the old one or the new."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edge.bundle import MANIFEST_NAME, read_manifest
from edge.errors import InputError
from edge.ops.files import locked, sync

STAGING_NAME = ".edgewatch-staging"


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Lend a folder in which to build a bundle, and publish that at `out` if all goes well.

    Files are named after their content, so replacing the manifest switches the whole bundle.
    Only files that the old manifest lists are deleted: a model card or a checkpoint stays.
    """
    old_files = _files_to_replace(out)
    staging = out / STAGING_NAME
    with ExitStack() as cleanup:
        if not out.exists():
            out.mkdir(parents=True)
            cleanup.callback(_remove_if_empty, out)
        cleanup.enter_context(locked(out, f"another export is writing to {out}"))
        shutil.rmtree(staging, ignore_errors=True)  # left by an export that was killed
        staging.mkdir()
        cleanup.callback(shutil.rmtree, staging)
        yield staging
        new_files = dict.fromkeys(file.name for file in read_manifest(staging).files)
        for name in (*new_files, MANIFEST_NAME):
            sync(staging / name)
            (staging / name).replace(out / name)
            sync(out)
        for name in old_files.difference(new_files):
            (out / name).unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    if not any(folder.iterdir()):
        folder.rmdir()


def _files_to_replace(out: Path) -> set[str]:
    if out.is_file():
        raise InputError(f"--out {out} is a file, and a bundle is a folder")
    if not out.exists() or all(path.name == STAGING_NAME for path in out.iterdir()):
        return set()
    try:
        return {file.name for file in read_manifest(out).files} - {MANIFEST_NAME}
    except InputError as error:
        raise InputError(f"--out needs a new folder, an empty one or a bundle: {error}") from None
