"""Turns a detector's raw outputs into boxes: threshold first, then decode only the survivors."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from edge.manifest import Description, Encoding, Graph
from edge.vision.detections import Detections
from edge.vision.heads import HeadReader, sigmoid
from edge.vision.nms import suppress
from edge.vision.preprocess import Placement

MAX_CANDIDATES = 30_000
MAX_DETECTIONS = 1000

Outputs = Sequence[np.ndarray]
Candidates = tuple[np.ndarray, np.ndarray]  # xyxy in input pixels (n, 4), scores (n, classes)


class Decoder:
    """Decodes the outputs of `graph`, or plain float ones without it. Threads can share one.

    `for_eval` follows the convention behind published mAP figures: a box counts once for every
    class above the threshold, NMS is looser, and 300 boxes are kept.
    """

    def __init__(
        self, model: Description, graph: Graph | None = None, *, for_eval: bool = False
    ) -> None:
        if model.head is None:
            raise ValueError(f"{model.name} is not a detector")
        self._model = model
        self._head = model.head
        self._class_count = len(model.classes)
        self._anchors = [np.array(level, np.float32) for level in model.head.anchors]
        groups = model.head.channel_groups(self._class_count)
        encodings = graph.outputs if graph and graph.outputs else [Encoding()] * len(groups)
        ends = accumulate((each.output_count(model.head.layout) for each in encodings), initial=0)
        self._heads = [
            (HeadReader(encoding, *group), slice(*part))
            for encoding, group, part in zip(encodings, groups, pairwise(ends), strict=True)
        ]
        self.candidates: Callable[[Outputs, float], Candidates] = getattr(
            self, f"_read_{model.head.layout}"
        )
        self._multi_label = for_eval or model.nms == "none"  # as NMS-free models define it
        self._overlap = max(model.nms_overlap, 0.6) if for_eval else model.nms_overlap
        self._limit = 300 if for_eval else MAX_DETECTIONS

    def __call__(self, outputs: Outputs, placement: Placement, threshold: float) -> Detections:
        boxes, table = self.candidates(outputs, threshold)
        if self._multi_label:
            rows, class_ids = np.divmod(np.flatnonzero(table > threshold), self._class_count)
        else:
            rows = np.flatnonzero(table.max(axis=1) > threshold)
            class_ids = table.argmax(axis=1)[rows]
        scores = table[rows, class_ids]
        order = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
        if self._model.nms != "none" and len(order) > 1:
            diou = self._model.nms == "diou"
            ranked = boxes[rows[order]]
            order = order[suppress(ranked, class_ids[order], self._overlap, self._limit, diou=diou)]
        order = order[: self._limit]
        found = placement.to_source(boxes[rows[order]])
        return Detections(found, scores[order], class_ids[order], self._model.classes)

    def _read_anchors(self, outputs: Outputs, threshold: float) -> Candidates:
        logits = [np.empty((0, 5 + self._class_count), np.float32)]
        priors = [np.empty((0, 5), np.float32)]
        for level, (head, part) in enumerate(self._heads):
            anchor, y, x, values = head.objects(outputs[part], _logit(threshold))
            if len(x):
                logits.append(values)
                prior = np.empty((len(x), 5), np.float32)
                prior[:, 0], prior[:, 1], prior[:, 2] = x, y, self._head.strides[level]
                prior[:, 3:] = self._anchors[level][anchor]
                priors.append(prior)
        values, prior = sigmoid(np.concatenate(logits)), np.concatenate(priors)
        centres = (values[:, :2] * 2 - 0.5 + prior[:, :2]) * prior[:, 2:3]
        sizes = (values[:, 2:4] * 2) ** 2 * prior[:, 3:]
        return _corners(centres, sizes), values[:, 5:] * values[:, 4:5]

    def _read_distances(self, outputs: Outputs, threshold: float) -> Candidates:
        boxes = [np.empty((0, 4), np.float32)]
        logits = [np.empty((0, self._class_count), np.float32)]
        for level, stride in enumerate(self._head.strides):
            (sides, side_part), (scores, score_part) = self._heads[2 * level : 2 * level + 2]
            y, x, values = scores.scores(outputs[score_part], _logit(threshold))
            if len(x):
                reach = sides.sides(outputs[side_part], y, x)
                if self._head.bins > 1:
                    reach = _expectation(reach.reshape(len(x), 4, -1))
                centres = np.stack([x, y], axis=1).astype(np.float32) + 0.5
                boxes.append(np.hstack([centres - reach[:, :2], centres + reach[:, 2:]]) * stride)
                logits.append(values)
        return np.concatenate(boxes), sigmoid(np.concatenate(logits))

    def _read_rows(self, outputs: Outputs, threshold: float) -> Candidates:
        rows = outputs[0][0, outputs[0][0, :, 4] > threshold]
        return _corners(rows[:, :2], rows[:, 2:4]), rows[:, 5:] * rows[:, 4:5]

    def _read_columns(self, outputs: Outputs, threshold: float) -> Candidates:
        rows = outputs[0][0].T[outputs[0][0, 4:].max(axis=0) > threshold]
        return _corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:]

    def _read_boxes(self, outputs: Outputs, threshold: float) -> Candidates:
        rows = outputs[0][0, outputs[0][0, :, 4] > threshold]
        return rows[:, :4], rows[:, 4:5] * (rows[:, 5:6] == np.arange(self._class_count))


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    half = sizes / 2
    return np.concatenate([centres - half, centres + half], axis=1)


def _expectation(logits: np.ndarray) -> np.ndarray:
    """The mean bin of the distribution along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return (weights * np.arange(logits.shape[-1], dtype=np.float32)).sum(-1) / weights.sum(-1)


def _logit(probability: float) -> float:
    probability = min(max(probability, 1e-12), 1 - 1e-12)
    return math.log(probability / (1 - probability))
