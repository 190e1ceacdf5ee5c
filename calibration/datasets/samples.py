"""Labelled images, in the one form that every dataset format is read into."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.errors import InputError, listed
from edge.manifest import MAX_CLASSES
from edge.names import spelled_as

log = logging.getLogger(__name__)

MAX_BOXES_PER_IMAGE = 10_000


class Label(NamedTuple):
    class_id: int
    box: Sequence[float]
    difficult: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class Sample:
    image: Path
    boxes: np.ndarray  # (n, 4) float32: x1, y1, x2, y2 as fractions of the upright image
    class_ids: np.ndarray  # (n,) integers that index the dataset's classes
    ignored: np.ndarray  # (n,) bool: difficult or crowd; neither an object nor background
    crowd: np.ndarray  # (n,) bool: a region that holds many objects

    @classmethod
    def from_labels(cls, image: Path, labels: Sequence[Label]) -> "Sample":
        """Orders each box's corners, clips it to the image and drops it if nothing is left."""
        if len(labels) > MAX_BOXES_PER_IMAGE:
            raise InputError(f"{image} has more than {MAX_BOXES_PER_IMAGE:,} boxes")
        corners = np.array([label.box for label in labels], float).reshape(-1, 2, 2)
        boxes = np.sort(corners, axis=1).reshape(-1, 4).clip(0, 1).astype(np.float32)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        class_ids = np.array([label.class_id for label in labels], np.int64)
        difficult = np.array([label.difficult for label in labels], bool)
        crowd = np.array([label.crowd for label in labels], bool)
        return cls(image, boxes[kept], class_ids[kept], (difficult | crowd)[kept], crowd[kept])


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    samples: list[Sample]
    split: str = ""
    named: bool = True  # False: the files give only class numbers, and `classes` holds those

    def __post_init__(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise InputError(f"the dataset has more than {MAX_CLASSES:,} classes")

    def renamed(self, names: dict[str, str]) -> "Dataset":
        names = {spelled_as(old, self.classes): new for old, new in names.items()}
        if unknown := sorted(set(names) - set(self.classes)):
            raise InputError(
                f"the dataset has no class {unknown[0]!r}; it has: {listed(self.classes)}"
            )
        return replace(self, classes=[names.get(name, name) for name in self.classes])

    def named_for(self, model_classes: Sequence[str]) -> "Dataset":
        """Classes that have only numbers are taken to be the model's, in its order."""
        if self.named:
            return self
        if len(self.classes) > len(model_classes):
            raise InputError(
                f"the dataset numbers {len(self.classes)} classes and the model has "
                f"{len(model_classes)}; name them in a classes.txt or data.yaml"
            )
        log.warning("the dataset does not name its classes: taking the model's, in their order")
        names = [model_classes[int(n)] if n == str(i) else n for i, n in enumerate(self.classes)]
        return replace(self, classes=names, named=True)
