"""Detection accuracy: COCO's mean average precision, and precision and recall at a threshold."""

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from calibration.datasets.samples import Dataset, Sample
from edge.errors import InputError, listed
from edge.names import folded
from edge.vision.detections import Detections, box_areas, box_ious, box_overlaps

log = logging.getLogger(__name__)

SCORE_FLOOR = 0.001  # mAP is taken over every detection above this score
IOU_STEPS = np.linspace(0.5, 0.95, 10)
RECALL_STEPS = np.linspace(0, 1, 101)
MAX_PER_IMAGE_AND_CLASS = 100
WRONG, RIGHT, IGNORED = 0, 1, 2
_NO_OBJECTS = "the dataset has no labelled object of any class of the model"


@dataclass(frozen=True)
class ClassScores:
    objects: int
    ap50: float
    ap50_95: float
    precision: float  # these two count detections at the threshold, matched at IoU 0.5
    recall: float


@dataclass(frozen=True)
class Scores:
    """Means over the classes that have labelled objects."""

    images: int
    threshold: float
    map50: float
    map50_95: float
    precision: float
    recall: float
    classes: dict[str, ClassScores]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class Evaluator:
    """Scores a model image by image, on the classes whose names it shares with the dataset."""

    def __init__(self, dataset_classes: Sequence[str], model_classes: Sequence[str]) -> None:
        self._classes = model_classes
        known = {spelling(name): class_id for class_id, name in enumerate(model_classes)}
        self._model_id = np.array([known.get(spelling(n), -1) for n in dataset_classes], int)
        # Classes of the model that share a name are one class.
        self._merged_id = np.array([known[spelling(name)] for name in model_classes], int)
        self.unmatched = [name for name in dataset_classes if spelling(name) not in known]
        if len(self.unmatched) == len(dataset_classes):
            raise InputError(
                f"the model ({listed(model_classes)}) and the dataset ({listed(dataset_classes)}) "
                "have no class name in common; see export's --classes, or eval's --rename"
            )
        self._objects = np.zeros(len(model_classes), int)
        self._images: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, sample: Sample, detections: Detections, shape: Sequence[int]) -> None:
        """`detections` are in pixels of an image whose `shape` starts with height and width."""
        class_ids = self._model_id[sample.class_ids]
        counted = class_ids[(class_ids >= 0) & ~sample.ignored]
        self._objects += np.bincount(counted, minlength=len(self._classes))
        found = _best_of_each_class(detections)
        boxes = found.boxes / np.tile([shape[1], shape[0]], 2)
        ious = box_ious(boxes, sample.boxes)
        inside = box_overlaps(boxes, sample.boxes[sample.crowd])
        ious[:, sample.crowd] = inside / np.maximum(box_areas(boxes), 1e-12)[:, None]
        found_ids = self._merged_id[found.class_ids]
        ious *= found_ids[:, None] == class_ids
        self._images.append((found_ids, found.scores, _outcomes(ious, sample)))

    def scores(self, threshold: float = 0.25) -> Scores:
        if not self._objects.any():
            raise InputError(_NO_OBJECTS)
        class_ids, scores, outcomes = map(np.concatenate, zip(*self._images, strict=True))
        order = np.argsort(-scores, kind="stable")
        class_ids, passed, outcomes = class_ids[order], scores[order] >= threshold, outcomes[order]
        classes = {
            self._classes[i]: _class_scores(outcomes[class_ids == i], passed[class_ids == i], count)
            for i, count in enumerate(self._objects.tolist())
            if count
        }
        rows = [(c.ap50, c.ap50_95, c.precision, c.recall) for c in classes.values()]
        map50, map50_95, precision, recall = np.mean(rows, axis=0).tolist()
        return Scores(len(self._images), threshold, map50, map50_95, precision, recall, classes)


def check_scorable(dataset: Dataset, model_classes: Sequence[str]) -> None:
    """Say before the slow part what will not be scored, and refuse if that is everything."""
    unmatched = Evaluator(dataset.classes, model_classes).unmatched
    if unmatched:
        log.warning("not scored, as the model has no such class: %s", listed(unmatched))
    scored = ~np.isin(dataset.classes, unmatched)
    if not any(scored[each.class_ids[~each.ignored]].any() for each in dataset.samples):
        raise InputError(_NO_OBJECTS)


def spelling(name: str) -> str:
    """What is left of a class name for matching."""
    return re.sub(r"[\s_-]", "", folded(name))


def _best_of_each_class(detections: Detections) -> Detections:
    ranked = detections[np.argsort(-detections.scores, kind="stable")]
    kept = np.ones(len(ranked), bool)
    for class_id in np.flatnonzero(np.bincount(ranked.class_ids) > MAX_PER_IMAGE_AND_CLASS):
        kept[np.flatnonzero(ranked.class_ids == class_id)[MAX_PER_IMAGE_AND_CLASS:]] = False
    return ranked[kept]


def _outcomes(ious: np.ndarray, sample: Sample) -> np.ndarray:
    """WRONG, RIGHT or IGNORED for each detection and IoU step; the best scores choose first."""
    steps = np.arange(len(IOU_STEPS))
    outcomes = np.full((len(ious), len(steps)), WRONG, np.uint8)
    free = np.ones((len(steps), len(sample.boxes)), bool)
    for row in np.flatnonzero((ious >= IOU_STEPS[0]).any(axis=1)):
        # Any counted object that fits is preferred to an ignored one that fits better.
        merit = (ious[row] + ~sample.ignored) * (free & (ious[row] >= IOU_STEPS[:, None]))
        hit = merit.any(axis=1)
        chosen = merit.argmax(axis=1)[hit]
        outcomes[row, hit] = np.where(sample.ignored[chosen], IGNORED, RIGHT)
        free[steps[hit], chosen] = sample.crowd[chosen]
    return outcomes


def _class_scores(outcomes: np.ndarray, passed: np.ndarray, objects: int) -> ClassScores:
    precisions = [_average_precision(at[at != IGNORED] == RIGHT, objects) for at in outcomes.T]
    wrong, right = np.bincount(outcomes[passed, 0], minlength=2)[:2].tolist()
    return ClassScores(
        objects=objects,
        ap50=precisions[0],
        ap50_95=float(np.mean(precisions)),
        precision=right / max(right + wrong, 1),
        recall=right / objects,
    )


def _average_precision(right: np.ndarray, objects: int) -> float:
    found = np.cumsum(right)
    precision = found / np.arange(1, len(right) + 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(envelope[np.searchsorted(found / objects, RECALL_STEPS)].mean())
