"""YOLO datasets: one text file of normalised boxes for each image."""

import re
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from calibration.datasets.files import Tree, number, read_text, warn_of_orphans
from calibration.datasets.samples import MAX_BOXES_PER_IMAGE, Dataset, Label, Sample
from calibration.datasets.yolo_layout import (
    NAME_FILES,
    find_config,
    listed_names,
    listed_splits,
    read_config,
)
from edge.errors import InputError
from edge.manifest import MAX_CLASSES

_OVERHANG = 0.5  # boxes may stick out of the image, but numbers further out are pixels


def find_splits(tree: Tree, config_path: Path | None = None) -> dict[str, Callable[[], Dataset]]:
    config, splits = {}, tree.by_split(tree.images)
    if config_path := config_path or find_config(tree):
        config = read_config(config_path)
        splits |= listed_splits(config, config_path, tree)
    texts = {image: label_file(image, tree) for image in set(tree.images).union(*splits.values())}
    if not any(texts.values()):
        return {}
    return {split: partial(_load, images, texts, config, tree) for split, images in splits.items()}


def _load(images: list[Path], texts: dict[Path, Path | None], config: dict, tree: Tree) -> Dataset:
    pairs = [(image, texts[image]) for image in images]
    names = config.get("names") or listed_names(tree, [text for _, text in pairs if text])
    warn_of_orphans(_orphans(set(filter(None, texts.values())), tree))
    # In a pose dataset, keypoints follow the box and would pass for a polygon.
    read = partial(_read_labels, classes=len(names) or MAX_CLASSES, posed="kpt_shape" in config)
    samples = [Sample.from_labels(image, read(text) if text else []) for image, text in pairs]
    if names:
        return Dataset(names, samples)
    count = max(int(sample.class_ids.max(initial=-1)) for sample in samples) + 1
    return Dataset([str(class_id) for class_id in range(count)], samples, named=False)


def _orphans(used: set[Path], tree: Tree) -> list[Path]:
    """Label files whose image is gone, in a format that we do not read, or in another folder."""
    folders = {text.parent for text in used}
    return [
        text
        for text in tree.ending_in(".txt")
        if text not in used and text.name.lower() not in NAME_FILES
        if text.parent in folders or "labels" in text.parts[len(tree.root.parts) :]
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
