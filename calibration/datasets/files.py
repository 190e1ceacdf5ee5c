"""Finding and reading the files of a dataset, whatever its format."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from PIL import ExifTags, Image

from edge.errors import InputError
from edge.names import folded
from edge.vision.sources import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

MAX_LABEL_FILE_MB = 16
UNSPLIT = "all"

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test|calib)(?:ing|id|idation|ration)?(?![a-z])")


def split_in(*names: str) -> str:
    """The first split that these file or folder names mention: `valid` and `val2017` are val."""
    found = _SPLIT_WORD.search(" ".join(names).lower())
    return found[1] if found else UNSPLIT


class Tree:
    """The files below a dataset's folder, without hidden ones and archive leftovers."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: list[Path] = []
        seen: set[str] = set()
        for folder, folders, names in os.walk(root, followlinks=True):
            looped = os.path.realpath(folder) in seen
            seen.add(os.path.realpath(folder))
            folders[:] = [] if looped else sorted(filter(_visible, folders))
            self._files += [Path(folder, name) for name in sorted(filter(_visible, names))]
        self._by_folded_path = {folded(path): path for path in self._files}
        self.images = self.ending_in(*IMAGE_SUFFIXES)
        self._namesakes = defaultdict(list)  # by stem, and by folder and stem
        for image in self.images:
            self._namesakes[folded(image.stem)].append(image)
            self._namesakes[folded(f"{image.parent.name}/{image.stem}")].append(image)

    def ending_in(self, *suffixes: str) -> list[Path]:
        return [path for path in self._files if path.suffix.lower() in suffixes]

    def in_any_case(self, path: Path) -> Path | None:
        """The file that Windows or a Mac would open for `path`."""
        return path if path.is_file() else self._by_folded_path.get(folded(path))

    def split_of(self, path: Path) -> str:
        return split_in(*path.parts[len(self.root.parts) : -1])

    def by_split(self, paths: Iterable[Path]) -> dict[str, list[Path]]:
        splits = defaultdict(list)
        for path in paths:
            splits[self.split_of(path)].append(path)
        return dict(splits)

    def image_called(self, name: str, near: Path) -> Path | None:
        """The image that the file `near` means by `name`, often a path on another machine."""
        stated = PureWindowsPath(name)
        hints = {*stated.parts, *near.parts}
        split = split_in(*near.parts[len(self.root.parts) :])
        # Frames cut from a thousand videos have a thousand namesakes each.
        in_folder = folded(f"{stated.parent.name or near.parent.name}/{stated.stem}")
        return max(
            self._namesakes.get(in_folder) or self._namesakes.get(folded(stated.stem), []),
            key=lambda image: (len(hints.intersection(image.parts)), self.split_of(image) == split),
            default=None,
        )


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def warn_of_orphans(labels: Sequence[Path]) -> None:
    if labels:
        log.warning("left out %d label files with no image, such as %s", len(labels), labels[0])


def read_bytes(path: Path, limit_mb: int = MAX_LABEL_FILE_MB) -> bytes:
    if path.stat().st_size > limit_mb * 2**20:
        raise InputError(f"{path} is larger than the {limit_mb} MB that such a file may have")
    return path.read_bytes()


def read_text(path: Path, limit_mb: int = MAX_LABEL_FILE_MB) -> str:
    try:
        return read_bytes(path, limit_mb).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def number(value: object) -> float:
    """A coordinate, with a decimal point or comma; ValueError for anything else."""
    parsed = float(str(value).replace(",", "."))
    if not math.isfinite(parsed):
        raise ValueError(f"{value!r} is not a finite number")
    return parsed


class Canvas:
    """Turns pixel boxes into fractions of the upright image, given the size their file states."""

    def __init__(self, image: Path, width: float, height: float) -> None:
        try:
            with Image.open(image) as opened:
                stored = opened.size
                # PNG keeps its EXIF behind the pixels, and asking for it would decode them.
                tags = Image.Image.getexif(opened)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{image} is not a readable image: {error}") from error
        orientation = tags.get(ExifTags.Base.Orientation, 1)
        upright = stored[::-1] if orientation in (5, 6, 7, 8) else stored
        # A tool that ignored the EXIF rotation states the stored size and drew on stored pixels.
        self._turn = orientation if (width, height) == stored != upright else 1
        misstated = min(width, height) <= 0 or (height, width) == upright
        self._size = upright if misstated and self._turn == 1 else (width, height)

    def fractions(self, box: Sequence[float]) -> list[float]:
        if all(0 < value < 1 for value in box):
            raise ValueError("coordinates must be pixels, not fractions of the image")
        width, height = self._size
        corners = [(box[0] / width, box[1] / height), (box[2] / width, box[3] / height)]
        return [value for x, y in corners for value in self._upright(x, y)]

    def _upright(self, x: float, y: float) -> tuple[float, float]:
        return {5: (y, x), 6: (1 - y, x), 7: (1 - y, 1 - x), 8: (y, 1 - x)}.get(self._turn, (x, y))
