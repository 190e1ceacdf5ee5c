"""COCO datasets: one JSON file of pixel boxes for each split."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from calibration.datasets.files import Canvas, Tree, number, read_text, split_in
from calibration.datasets.samples import Dataset, Label, Sample
from edge.errors import InputError

MAX_JSON_MB = 512
_OTHER_TASKS = ("captions", "person_keypoints", "stuff", "panoptic", "image_info")
_PEEK_BYTES = 2**16
_ENTRIES = re.compile(rb'"(images|annotations)"\s*:\s*\[(?!\s*")')


def find_splits(tree: Tree) -> dict[str, Callable[[], Dataset]]:
    files = defaultdict(list)
    for path in filter(_looks_like_coco, tree.ending_in(".json")):
        files[split_in(*path.parts[len(tree.root.parts) :])].append(path)
    return {split: partial(_load_only, paths, tree) for split, paths in files.items()}


def _looks_like_coco(path: Path) -> bool:
    """Cheap, so that a huge training file is not parsed on the way to the validation split."""
    with path.open("rb") as file:
        peeked = file.read(_PEEK_BYTES)
    start = peeked.replace(b"\0", b"")
    if start.lstrip().startswith(b"[") or path.name.startswith(_OTHER_TASKS):
        return False  # labelImg's and Roboflow's CreateML files are lists with "annotations"
    # Label Studio's YOLO export has a note with "categories" alone.
    long_categories = len(peeked) == _PEEK_BYTES and b'"categories"' in start
    return long_categories or bool(_ENTRIES.search(start))


def _load_only(paths: list[Path], tree: Tree) -> Dataset:
    if len(paths) > 1:
        raise InputError(f"{paths[0]} and {paths[1]} cover the same split; name the one to use")
    return load(paths[0], tree)


def load(path: Path, tree: Tree) -> Dataset:
    try:
        return _dataset(json.loads(read_text(path, MAX_JSON_MB)), path, tree)
    except KeyError as error:
        raise InputError(f"{path} is not a COCO detection file: {error} is missing") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a valid COCO detection file: {error}") from error


def _dataset(content: dict[str, Any], path: Path, tree: Tree) -> Dataset:
    entries = _by_id(content["images"], "file_name")
    names = _category_names(content)
    classes = {name: class_id for class_id, name in enumerate(dict.fromkeys(names.values()))}
    class_ids = {category: classes[name] for category, name in names.items()}
    annotations: dict[str, list] = {image_id: [] for image_id in entries}
    for annotation in content["annotations"]:
        for key, known in (("image_id", entries), ("category_id", names)):
            if _id(annotation[key]) not in known:
                raise ValueError(f"an annotation has the unknown {key} {annotation[key]}")
        annotations[_id(annotation["image_id"])].append(annotation)
    images = _find_images([entry["file_name"] for entry in entries.values()], path, tree)
    samples = []
    for image_id, entry in entries.items():
        image = images[entry["file_name"]]
        canvas = Canvas(image, number(entry.get("width") or 0), number(entry.get("height") or 0))
        labels = [_label(found, canvas, class_ids) for found in annotations[image_id]]
        samples.append(Sample.from_labels(image, labels))
    return Dataset(list(classes), samples)


def _id(value: object) -> str:
    """Scripts write one id as 7, "7" or 7.0."""
    return str(value).removesuffix(".0")


def _by_id(entries: list[dict[str, Any]], name: str) -> dict[str, dict[str, Any]]:
    """Files that were merged carelessly give one id to two things."""
    by_id: dict[str, dict[str, Any]] = {}
    for entry in entries:
        first = by_id.setdefault(_id(entry["id"]), entry)
        if first[name] != entry[name]:
            raise ValueError(f"{first[name]} and {entry[name]} both have the id {entry['id']}")
    return by_id


def _find_images(names: list[str], path: Path, tree: Tree) -> dict[str, Path]:
    images = {}
    for name in names:
        if (image := tree.image_called(name, near=path)) is None:
            raise InputError(f"{path} lists {name}, which is not in {tree.root}")
        images[name] = image
    # The boxes of a deleted image must not pass to its namesake in another folder.
    for image, count in Counter(images.values()).items():
        if count > 1:
            first, second, *_ = (name for name in images if images[name] == image)
            raise InputError(f"{path} lists {first} and {second}, but there is only {image}")
    return images


def _category_names(content: dict[str, Any]) -> dict[str, str]:
    """Leaves out the unused parent category that Roboflow puts first."""
    used = {_id(annotation["category_id"]) for annotation in content["annotations"]}
    categories = _by_id(content["categories"], "name")
    return {
        key: str(category["name"] or key).strip()
        for key, category in sorted(categories.items(), key=lambda item: int(item[0]))
        if key in used or (key, category.get("supercategory")) != ("0", "none")
    }


def _label(annotation: dict[str, Any], canvas: Canvas, class_ids: dict[str, int]) -> Label:
    if not isinstance(bbox := annotation["bbox"], list) or len(bbox) != 4:
        raise ValueError(f"a bbox of image {annotation['image_id']} is not [x, y, width, height]")
    x, y, width, height = map(number, bbox)
    box = canvas.fractions([x, y, x + width, y + height])
    crowd = annotation.get("iscrowd") in (1, "1")
    return Label(class_ids[_id(annotation["category_id"])], box, crowd=crowd)
