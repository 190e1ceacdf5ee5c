"""How each raw head leaves an INT8 graph: as little of it as will do, and not in wide floats."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from calibration.quantize.graph import Graph
from calibration.quantize.grids import Grid
from calibration.quantize.layers import Layer, activation_of
from calibration.quantize.targets import Target
from edge.manifest import BOX_BRANCH_KERNELS, Description, Encoding

WIDEST_FLOAT_HEAD = 64
# Sigmoids flatten beyond these logits. They are fixed, so that a class that calibration never saw
# is not clipped.
SCORE_LOGITS = (-7.5, 6.0)
FEWEST_DEFERRED_CELLS = 600  # the graph runs a smaller box branch whole as fast as the decoder


class HeadPlan(NamedTuple):
    encoding: Encoding
    deferred: Sequence[Layer] = ()  # left to the decoder
    kept: range | None = None  # of a deferred head, the channels that the graph still computes

    @property
    def is_packed(self) -> bool:
        return len(self.encoding.scale) > 1


PLAIN = HeadPlan(Encoding())
_CHANNELS_LAST = HeadPlan(Encoding(channels_last=True))  # as integer kernels write them


def plan_heads(
    graph: Graph,
    model: Description,
    target: Target,
    layers: Mapping[str, Layer],
    on_integers: Collection[str],
    stored: Mapping[str, Grid],
) -> dict[str, HeadPlan]:
    """The outputs that are not `PLAIN`, given all layers, and the 8-bit tensors."""
    layout = model.head and model.head.layout
    if target.engine == "tensorrt" or layout not in ("anchors", "distances"):
        return {}
    plans = {}
    for index, name in enumerate(graph.outputs):
        is_sides = layout == "distances" and index % 2 == 0
        branch = _box_branch(name, graph, layers) if is_sides else []
        if branch and (grid := stored.get(branch[0].input)):
            encoding = Encoding(channels_last=True, deferred=True, padding=target.code(grid.zero))
            plans[name] = HeadPlan(encoding, branch)
        elif name in on_integers:
            layer = layers[name]
            channels = len(layer.weights)
            if is_sides or channels <= WIDEST_FLOAT_HEAD:
                plans[name] = _CHANNELS_LAST
            elif layout == "distances":
                plans[name] = _packed_scores(channels)
            else:
                plans[name] = _objectness_only(layer, len(model.classes))
    return plans


def _packed_scores(classes: int) -> HeadPlan:
    low, high = SCORE_LOGITS
    scale = [(high - low) / 255] * classes
    return HeadPlan(Encoding(scale=scale, offset=[low] * classes, channels_last=True))


def _objectness_only(layer: Layer, classes: int) -> HeadPlan:
    if not layer.is_pointwise:
        return _CHANNELS_LAST
    objectness = range(4, len(layer.weights), 5 + classes)
    return HeadPlan(Encoding(channels_last=True, deferred=True), [layer], objectness)


def _box_branch(head: str, graph: Graph, layers: Mapping[str, Layer]) -> list[Layer]:
    """The convolutions that end in `head`, if the decoder can run them and would be faster."""
    if np.prod(graph.shapes[head][2:]) < FEWEST_DEFERRED_CELLS:
        return []
    branch, name = [], head
    for kernel in reversed(BOX_BRANCH_KERNELS):
        if name not in layers or not layers[name].is_plain(kernel):
            return []
        branch.append(layers[name])
        before = graph.producer[layers[name].input]
        name = before.input[0] if activation_of(before, graph) == "SiLU" else ""
    return branch[::-1]
