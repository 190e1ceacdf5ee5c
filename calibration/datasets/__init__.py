"""Reads YOLO, Pascal VOC and COCO datasets, as labelling tools save them."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from calibration.datasets import coco, voc, yolo
from calibration.datasets.files import UNSPLIT, Tree, split_in
from calibration.datasets.samples import Dataset, Sample
from edge.errors import InputError

__all__ = ["Dataset", "Sample", "dataset_splits", "load_dataset"]


def load_dataset(path: Path | str, split: str | None = None) -> Dataset:
    """One split of a dataset folder, data.yaml or COCO file: by default val, else test."""
    splits = _find_splits(Path(path))
    if not splits:
        raise InputError(f"{path} holds no images with YOLO, Pascal VOC or COCO labels")
    if split is None:
        wanted = ["val", "test", UNSPLIT, *(splits if len(splits) == 1 else [])]
    else:
        wanted = [split] if split_in(split) == UNSPLIT else [split, split_in(split)]
    chosen = next((name for name in wanted if name in splits), None)
    if chosen is None:
        raise InputError(f"{path} has no split {wanted[0]!r}; it has: {', '.join(sorted(splits))}")
    dataset = splits[chosen]()
    classes = [re.sub(r"\s", " ", name) for name in dataset.classes]  # as pasted from a web page
    return replace(dataset, classes=classes, split=chosen)


def dataset_splits(path: Path | str) -> list[str]:
    """The names of a dataset's splits: `all` if it is not split, none if it has no labels."""
    return sorted(_find_splits(Path(path)))


def _find_splits(path: Path) -> dict[str, Callable[[], Dataset]]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    path = Path(os.path.normpath(path.absolute()))
    if path.suffix.lower() in (".yaml", ".yml"):
        return yolo.find_splits(Tree(path.parent), path)
    if path.suffix.lower() == ".json":
        root = path.parents[path.parent.name.lower() == "annotations"]
        return {split_in(path.name): lambda: coco.load(path, Tree(root))}
    tree = Tree(path)
    # Where formats overlap, those that can flag difficult boxes and crowds win.
    return yolo.find_splits(tree) | voc.find_splits(tree) | coco.find_splits(tree)
