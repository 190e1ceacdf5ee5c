"""Tells a state folder that waits for its disk from one that simply holds no model."""

import os
import re
from pathlib import Path

from edge.config import DEFAULT_STATE_DIR
from edge.ops.models import MODELS_FOLDER

FSTAB = Path("/etc/fstab")


def disk_is_missing(state_dir: Path) -> bool:
    """A bare mount point exists too, but belongs to root or is listed as one."""
    if state_dir == DEFAULT_STATE_DIR or os.access(state_dir / MODELS_FOLDER, os.F_OK):
        return False
    nearest = next(filter(os.path.lexists, [state_dir, *state_dir.parents]))
    real = Path(os.path.realpath(state_dir))
    disks = _mount_points().intersection([real, *real.parents])
    return not os.access(nearest, os.W_OK) or not all(map(os.path.ismount, disks))


def _mount_points() -> set[Path]:
    text = os.fsdecode(FSTAB.read_bytes()) if os.access(FSTAB, os.R_OK) else ""
    written = re.findall(r"^[ \t]*[^#\s]\S*[ \t]+(/\S*)", text, re.MULTILINE)
    return {Path(os.path.realpath(each.replace(r"\040", " "))) for each in written}
