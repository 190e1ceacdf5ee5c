"""Merges datasets, and decodes their training images once into memory, on the GPU if they fit."""

import hashlib
import logging
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import psutil
import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from calibration.datasets import Dataset, Sample, dataset_splits, load_dataset
from calibration.metrics import spelling
from calibration.progress import in_parallel
from edge.errors import InputError, listed
from edge.mistakes import first_problem
from edge.settings import Name
from edge.vision.sources import read_image

HELD_OUT_SHARE = 0.1
MEMORY_SHARE = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """Samples whose class ids index `classes`, and which classes each one's dataset labels."""

    classes: list[str]
    samples: list[Sample]
    labelled: np.ndarray  # (samples, classes) bool

    def digest(self) -> str:
        """Changes with the images' names and with any label."""
        digest = hashlib.sha256()
        for sample in self.samples:
            digest.update(os.fsencode(sample.image.name))
            for column in (sample.boxes, sample.class_ids, sample.ignored):
                digest.update(column.tobytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Splits:
    train: Corpus
    val: Corpus
    test: Corpus  # empty if no dataset has such a split


def load_splits(paths: Sequence[Path], classes: Sequence[str] | None = None) -> Splits:
    """Classes are matched by name; by default, all that any dataset has are kept."""
    sources = [_own_splits(path) for path in paths]
    for path, source in zip(paths, sources, strict=True):
        if len(paths) > 1 and not source["train"].named:
            raise InputError(f"{path} only numbers its classes; to merge it, add a classes.txt")
    known: dict[str, str] = {}
    for name in (name for source in sources for name in source["train"].classes):
        known.setdefault(spelling(name), name)
    names = list({spelling(name): name for name in classes or known.values()}.values())
    if unknown := [name for name in names if spelling(name) not in known]:
        raise InputError(f"no dataset has the class {unknown[0]!r}: {listed([*known.values()])}")
    _check_names(names)
    splits = Splits(
        *(
            _merge([source[split] for source in sources if split in source], names)
            for split in ("train", "val", "test")
        )
    )
    for title, corpus in (("training", splits.train), ("validation", splits.val)):
        if all(sample.ignored.all() for sample in corpus.samples):
            raise InputError(f"the {title} images hold no labelled object")
    return splits


def _check_names(classes: list[str]) -> None:
    """Before the training, which would end in a model that no bundle can hold."""
    for name in classes:
        try:
            TypeAdapter(Name).validate_python(name)
        except ValidationError as error:
            raise InputError(f"rename the class {name[:80]!r}: {first_problem(error)}") from error


def _own_splits(path: Path) -> dict[str, Dataset]:
    present = dataset_splits(path)
    splits: dict[str, Dataset] = {
        name: load_dataset(path, name) for name in ("val", "test") if name in present
    }
    whole = next((name for name in ("train", "trainval", "all") if name in present), "train")
    train = load_dataset(path, whole)
    if "val" not in splits:
        # The last images by name, not random ones: neighbouring video frames are near copies.
        ordered = sorted(train.samples, key=lambda sample: sample.image)
        count = math.ceil(len(ordered) * HELD_OUT_SHARE)
        log.warning("%s has no val split: its last %d images by name are held out", path, count)
        splits["val"] = replace(train, samples=ordered[-count:])
    # An image that several splits list serves only the first of val, test and train.
    splits["train"] = train
    taken: set[Path] = set()
    for name in (name for name in ("val", "test", "train") if name in splits):
        samples = [sample for sample in splits[name].samples if sample.image not in taken]
        splits[name] = replace(splits[name], samples=samples)
        taken.update(sample.image for sample in samples)
    if not splits["train"].samples:
        raise InputError(f"{path} has no training image that is not also for validation or test")
    return splits


def _merge(datasets: list[Dataset], classes: list[str]) -> Corpus:
    index_of = {spelling(name): index for index, name in enumerate(classes)}
    samples, labelled = [], []
    for dataset in datasets:
        new_id = np.array([index_of.get(spelling(name), -1) for name in dataset.classes], int)
        labelled += [np.isin(np.arange(len(classes)), new_id)] * len(dataset.samples)
        for old in dataset.samples:
            ids = new_id[old.class_ids]
            columns = (old.boxes, ids, old.ignored, old.crowd)
            samples.append(Sample(old.image, *(column[ids >= 0] for column in columns)))
    return Corpus(classes, samples, np.array(labelled, bool).reshape(-1, len(classes)))


class Pool:
    """A corpus as tensors. Each image lies in the top left of a square as wide as it is long."""

    def __init__(self, corpus: Corpus, side: int, device: torch.device, scratch: Path) -> None:
        samples = corpus.samples
        self.images = _storage((len(samples), side, side, 3), device, scratch)
        sizes = list(
            in_parallel("Reading", lambda i: self._store(i, samples[i]), range(len(samples)))
        )
        most = max(len(sample.boxes) for sample in samples)
        boxes = np.zeros((len(samples), most, 6), np.float32)
        for rows, sample, size in zip(boxes, samples, sizes, strict=True):
            columns = [sample.boxes * np.tile(size, 2), sample.class_ids, sample.ignored]
            rows[: len(sample.boxes)] = np.column_stack(columns)
        self.sizes = torch.tensor(sizes, dtype=torch.float32, device=device)  # width, height
        self.boxes = torch.from_numpy(boxes).to(device)  # xyxy, class, ignored; zeros as padding
        partial = not corpus.labelled.all()
        self.labelled = torch.from_numpy(corpus.labelled).to(device) if partial else None

    def __len__(self) -> int:
        return len(self.images)

    def _store(self, index: int, sample: Sample) -> tuple[int, int]:
        image, side = read_image(sample.image), self.images.shape[1]
        scale = side / max(image.shape[:2])
        height, width = (max(round(length * scale), 1) for length in image.shape[:2])
        method = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
        image = cv2.resize(image, (width, height), interpolation=method)
        square = cv2.copyMakeBorder(image, 0, side - height, 0, side - width, cv2.BORDER_REPLICATE)
        self.images[index] = torch.from_numpy(cv2.cvtColor(square, cv2.COLOR_BGR2RGB))
        return width, height


def _storage(shape: tuple[int, ...], device: torch.device, scratch: Path) -> Tensor:
    """Bytes in the fastest place with room: the GPU, memory, or a nameless file in `scratch`."""
    size, processes = math.prod(shape), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type == "cuda" and size < MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
        return torch.empty(shape, dtype=torch.uint8, device=device)
    if size * processes < MEMORY_SHARE * psutil.virtual_memory().available:
        return torch.empty(shape, dtype=torch.uint8)
    with tempfile.TemporaryFile(dir=scratch) as file:
        os.posix_fallocate(file.fileno(), 0, size)  # a full disk fails here, not as a bus error
        return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=shape))
