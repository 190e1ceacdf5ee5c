"""Tells whether the state folder still waits for its disk, or has just been given it."""

import os
import re
from pathlib import Path

from edge.config import DEFAULT_STATE_DIR
from edge.ops.models import MODELS_FOLDER
from edge.paths import fingerprint, nearest_existing
from edge.service.drawn_zones import ZONES_FILE

FSTAB = Path("/etc/fstab")


def disk_is_missing(state_dir: Path) -> bool:
    """A bare mount point exists too, but belongs to root or is listed as one."""
    if state_dir == DEFAULT_STATE_DIR or os.access(state_dir / MODELS_FOLDER, os.F_OK):
        return False
    nearest = nearest_existing(state_dir)
    real = Path(os.path.realpath(state_dir))
    disks = _mount_points().intersection([real, *real.parents])
    return not os.access(nearest, os.W_OK) or not all(map(os.path.ismount, disks))


def zones_and_models(state_dir: Path) -> list[tuple[int, ...]]:
    """Which files they are; that changes when another disk supplies them."""
    return [fingerprint(state_dir / name)[:2] for name in (ZONES_FILE, MODELS_FOLDER)]


def _mount_points() -> set[Path]:
    text = os.fsdecode(FSTAB.read_bytes()) if os.access(FSTAB, os.R_OK) else ""
    written = re.findall(r"^[ \t]*[^#\s]\S*[ \t]+(/\S*)", text, re.MULTILINE)
    return {Path(os.path.realpath(each.replace(r"\040", " "))) for each in written}
