"""The files that name a YOLO dataset's classes and splits: data.yaml, and lists of names."""

import logging
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from calibration.datasets.files import UNSPLIT, Tree, read_bytes, read_lines, read_text, split_in
from edge.errors import InputError

log = logging.getLogger(__name__)

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_LONGEST_TAIL = 16
_NAMES_KEY = re.compile(rb"(?m)^(\xef\xbb\xbf)?names\s*:")


def _homes(root: Path) -> list[Path]:
    """Where a dataset's own files may be, also when `root` is just one split's images."""
    homes = [root]
    while len(homes) < 3 and (homes[-1].name == "images" or split_in(homes[-1].name) != UNSPLIT):
        homes.append(homes[-1].parent)
    return homes


def find_config(tree: Tree) -> Path | None:
    """The dataset's data.yaml, under any name."""
    # Unzipping may have put the whole dataset in a folder below.
    shared = Path(os.path.commonpath([image.parent for image in tree.images] or [tree.root]))
    below = [folder for folder in (shared, *shared.parents) if tree.root in folder.parents]
    for home in (*_homes(tree.root), *below):
        if configs := sorted(filter(_is_config, home.glob("*.y*ml"))):
            first, *others = [path for path in configs if path.stem == "data"] or configs
            for other in others:
                if read_config(other)["names"] != read_config(first)["names"]:
                    raise InputError(f"{first} and {other} list other classes; name the one to use")
            return first
    return None


def _is_config(path: Path) -> bool:
    return path.stem == "data" or bool(_NAMES_KEY.search(read_bytes(path)))


def read_config(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text, so classes called `no` or `01` stay as written.
        config = yaml.load(read_text(path, limit_mb=1), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, OverflowError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    names = config.get("names") if isinstance(config, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{path}: 'names' must list the classes, or number them from 0")
    return config | {"names": names}


def listed_names(tree: Tree, label_files: list[Path]) -> list[str]:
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
    above = [folder for folder in labels.parents if tree.root in folder.parents]
    folders = (labels, *_homes(tree.root), labels.parent, *above)
    files = (tree.in_any_case(folder / name) for folder in folders for name in NAME_FILES)
    return next(filter(None, files), None)


def _read_names(path: Path) -> list[str]:
    names = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in names:  # Tools disagree on whether such a line takes a class number.
        raise InputError(
            f"{path}: line {names.index('') + 1} is empty; remove it or name its class"
        )
    return names


def listed_splits(config: dict[str, Any], path: Path, tree: Tree) -> dict[str, list[Path]]:
    """The images of each split in data.yaml. Below that file, only the tree's own."""
    splits, present = {}, tree.by_split(tree.images)
    for key in filter(config.get, ("train", "val", "valid", "test")):
        images = _listed_images(config[key], path, config.get("path") or "", tree)
        if path.parent in tree.root.parents:
            images = [image for image in images if tree.root in image.parents]
        elif not images and split_in(key) not in present and key != "test":
            # Roboflow names a test split even where it exports none.
            log.warning("%s: no images at %s: %s", path, key, config[key])
        if images:
            splits[split_in(key)] = images
    return splits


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
    parts = [part for part in PureWindowsPath(stated).parts if part != ".."]
    tails = [parts[skip:] for skip in range(max(len(parts) - _LONGEST_TAIL, 0), len(parts))]
    if split_in(*parts[-2:]) != UNSPLIT:  # Without its split, it may lead to all the images.
        tails = [tail for tail in tails if split_in(*tail) != UNSPLIT]
    places = [home.joinpath(*tail) for tail in tails]
    places.insert(1, home / base / stated)
    return next(filter(Path.exists, places), None)
