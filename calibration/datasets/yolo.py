"""YOLO datasets: one text file of normalised boxes for each image."""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from calibration.datasets.files import (
    UNSPLIT,
    Tree,
    folded,
    number,
    read_bytes,
    read_lines,
    read_text,
    split_in,
    warn_of_orphans,
)
from calibration.datasets.samples import MAX_BOXES_PER_IMAGE, Dataset, Label, Sample
from edge.errors import InputError
from edge.manifest import MAX_CLASSES

log = logging.getLogger(__name__)

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_OVERHANG = 0.5  # boxes may stick out of the image, but numbers further out are pixels


def find_splits(tree: Tree, config_path: Path | None = None) -> dict[str, Callable[[], Dataset]]:
    config_path = config_path or next(_configs(tree.root), None)
    config = _read_config(config_path) if config_path else {}
    splits = tree.by_split(tree.images)
    for key in ("train", "val", "valid", "test"):
        if config_path and config.get(key):
            images = _listed_images(config[key], config_path, config.get("path") or "", tree)
            splits |= {split_in(key): images} if images else {}
            if split_in(key) not in splits and key != "test":  # Roboflow always names a test split
                log.warning("%s: no images at %s: %s", config_path, key, config[key])
    pairs = {
        split: [(image, label_file(image, tree)) for image in images]
        for split, images in splits.items()
    }
    if not any(text for split in pairs.values() for _, text in split):
        return {}
    return {split: partial(_load, found, config, tree) for split, found in pairs.items()}


def _load(pairs: list[tuple[Path, Path | None]], config: dict, tree: Tree) -> Dataset:
    texts = [text for _, text in pairs if text]
    names = config.get("names") or _listed_names(tree, texts)
    warn_of_orphans(_orphans({text.parent for text in texts}, tree))
    # In a pose dataset, keypoints follow the box and would pass for a polygon.
    read = partial(_read_labels, classes=len(names) or MAX_CLASSES, posed="kpt_shape" in config)
    samples = [Sample.from_labels(image, read(text) if text else []) for image, text in pairs]
    if names:
        return Dataset(names, samples)
    count = max(int(sample.class_ids.max(initial=-1)) for sample in samples) + 1
    return Dataset([str(class_id) for class_id in range(count)], samples, named=False)


def _orphans(folders: set[Path], tree: Tree) -> list[Path]:
    """The text files there that no image is named like, as when its format is not one we read."""
    stems = {folded(name) for image in tree.images for name in (image.stem, image.name)}
    texts = (text for text in tree.ending_in(".txt") if text.parent in folders)
    return [
        text for text in texts if folded(text.stem) not in stems and text.name not in NAME_FILES
    ]


def _read_labels(path: Path, classes: int, posed: bool) -> list[Label]:
    labels = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := _fields(line)[: 5 if posed else None]:
            try:
                labels.append(_label([number(field) for field in fields], classes))
            except ValueError as error:
                raise InputError(f"{path}, line {line_number}: {error}") from error
        if len(labels) > MAX_BOXES_PER_IMAGE:
            raise InputError(f"{path} has more than {MAX_BOXES_PER_IMAGE:,} boxes")
    return labels


def _fields(line: str) -> list[str]:
    fields = [field.strip(",") for field in re.findall(r"[^\s;]+", line.partition("#")[0])]
    return fields[0].split(",") if len(fields) == 1 else [field for field in fields if field]


def _label(values: list[float], class_count: int) -> Label:
    if len(values) in (5, 6):  # a sixth number is a confidence or a track id
        class_id, x, y, width, height = values[:5]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(values) >= 7 and len(values) % 2:  # a polygon
        class_id, xs, ys = values[0], values[1::2], values[2::2]
        box = [min(xs), min(ys), max(xs), max(ys)]
    else:
        raise ValueError(
            f"expected 'class x y width height' or a polygon, not {len(values)} values"
        )
    if class_id % 1 or not 0 <= class_id < class_count:
        raise ValueError(f"class {class_id:g} is not one of 0 to {class_count - 1}")
    if min(box) < -_OVERHANG or max(box) > 1 + _OVERHANG:
        raise ValueError("coordinates must be fractions of the image, from 0 to 1, not pixels")
    return Label(int(class_id), box)


def label_file(image: Path, tree: Tree) -> Path | None:
    """In the `labels` twin of an `images` folder, beside the image, or in `labels` beside it."""
    parts = image.with_suffix("").parts
    places = [
        Path(*parts[:depth], twin, *parts[depth + 1 :])
        for depth in reversed(range(len(parts) - 1))
        if parts[depth].lower() in ("images", "jpegimages")
        for twin in ("labels", "annotations")
    ]
    places += [Path(*parts), image.parent / "labels" / image.stem]
    for suffix, place in product((".txt", f"{image.suffix}.txt"), places):
        if text := tree.in_any_case(place.with_name(place.name + suffix)):
            return text
    return None


def _homes(root: Path) -> list[Path]:
    """Where a dataset's own files may be, also when `root` is just one split's images."""
    homes = [root]
    while len(homes) < 3 and (homes[-1].name == "images" or split_in(homes[-1].name) != UNSPLIT):
        homes.append(homes[-1].parent)
    return homes


def _configs(root: Path) -> Iterator[Path]:
    for home in _homes(root):
        for path in sorted(home.glob("*.y*ml"), key=lambda path: (path.stem != "data", path)):
            if path.stem == "data" or re.search(
                rb"(?m)^(\xef\xbb\xbf)?names\s*:", read_bytes(path)
            ):
                yield path


def _read_config(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text, so classes called `no` or `01` stay as written.
        config = yaml.load(read_text(path, limit_mb=1), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    names = config.get("names") if isinstance(config, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{path}: 'names' must list the classes, or number them from 0")
    return config | {"names": names}


def _listed_names(tree: Tree, label_files: list[Path]) -> list[str]:
    """labelImg writes a list in every folder, and numbers the classes as they are first used."""
    folders = sorted({text.parent for text in label_files}) or [tree.root]
    files = dict.fromkeys(_name_file(folder, tree) for folder in folders)
    lists = {path: _read_names(path) for path in files if path}
    if not lists:
        return []
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise InputError(
                f"{longest} and {path} number the classes differently; "
                "renumber one folder's labels, or remove the list that is wrong"
            )
    return lists[longest]


def _name_file(labels: Path, tree: Tree) -> Path | None:
    folders = (labels, *_homes(tree.root), labels.parent)
    files = (folder / name for folder in folders for name in NAME_FILES)
    return next(filter(Path.is_file, files), None)


def _read_names(path: Path) -> list[str]:
    names = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in names:  # Tools disagree on whether such a line takes a class number.
        raise InputError(
            f"{path}: line {names.index('') + 1} is empty; remove it or name its class"
        )
    return names


def _listed_images(entries: Any, config_path: Path, base: Any, tree: Tree) -> list[Path]:
    """The images behind one split of data.yaml: folders, or text files that list images."""
    images = []
    for entry in entries if isinstance(entries, list) else [entries]:
        if not isinstance(entry, str) or not isinstance(base, str):
            raise InputError(f"{config_path}: a split must be a path or a list of paths")
        place = _locate(entry, config_path.parent, base)
        if place and place.is_dir():
            images += Tree(place).images
        elif place:
            images += [_listed_image(line, place, tree) for line in read_lines(place)]
    return images


def _listed_image(line: str, listing: Path, tree: Tree) -> Path:
    image = _locate(line, listing.parent) or tree.image_called(line, near=listing)
    if image is None:
        raise InputError(f"{listing} lists {line}, but there is no such image")
    return image


def _locate(stated: str, home: Path, base: str = "") -> Path | None:
    """Paths written on another machine, and Roboflow's `../train`, still end the right way."""
    parts = PureWindowsPath(stated).parts
    tails = [home.joinpath(*parts[skip:]) for skip in range(len(parts)) if parts[skip] != ".."]
    return next((path for path in (*tails, home / base / stated) if path.exists()), None)
