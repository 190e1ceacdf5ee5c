"""Which convolutions can run on integers, and which tensors must be 8-bit for them."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from calibration.quantize.graph import Graph, attribute

# Attention gates work on pooled values or on a channel or two. They cost nothing in float.
MIN_CHANNELS = 4
# Below these inputs an activation gives zero, or less than 0.007 for SiLU.
FLOORS = {"Relu": 0.0, "HardSwish": -3.0, "SiLU": -7.0}


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution. Its name is that of its output."""

    node: NodeProto
    weights: np.ndarray  # (outputs, inputs of a group, height, width)
    bias: np.ndarray
    groups: int
    floor: float  # outputs below this all have the same effect
    result: str  # its output, or that of the ReLU after it: clipping to a grid can do the ReLU
    reads_pixels: bool  # straight from the graph's uint8 input

    @property
    def name(self) -> str:
        return self.node.output[0]

    @property
    def input(self) -> str:
        return self.node.input[0]

    @property
    def attributes(self) -> dict[str, Any]:
        """A fresh copy, to write a convolution like this one."""
        given = {entry.name: helper.get_attribute_value(entry) for entry in self.node.attribute}
        given.pop("kernel_shape", None)
        return {"strides": [1, 1], "pads": [0, 0, 0, 0]} | given

    @property
    def is_pointwise(self) -> bool:
        return self.is_plain(1)

    def is_plain(self, kernel: int) -> bool:
        """Whether it has this square kernel, no groups and no gaps, and keeps the map's size."""
        steps = [*attribute(self.node, "strides", []), *attribute(self.node, "dilations", [])]
        pads = set(attribute(self.node, "pads", [0]))
        square = self.weights.shape[2:] == (kernel, kernel)
        return square and max([self.groups, *steps]) == 1 and pads == {kernel // 2}


def find_layers(graph: Graph) -> dict[str, Layer]:
    layers = {}
    for node in graph.nodes:
        if _is_worth_it(node, graph):
            weights, floor = graph.constants[node.input[1]], _floor(node.output[0], graph)
            bias = [graph.constants[name] for name in node.input[2:] if name]
            layers[node.output[0]] = Layer(
                node=node,
                weights=weights,
                bias=bias[0] if bias else np.zeros(len(weights), np.float32),
                groups=attribute(node, "group", 1),
                floor=floor,
                result=(graph.readers[node.output[0]][0] if floor == 0 else node).output[0],
                reads_pixels=_is_pixels(node.input[0], graph),
            )
    return layers


def _is_worth_it(node: NodeProto, graph: Graph) -> bool:
    if node.op_type != "Conv" or attribute(node, "auto_pad", b"NOTSET") != b"NOTSET":
        return False
    tensors = node.input[0], node.output[0]
    fixed = all(name in graph.constants for name in node.input[1:] if name)
    if not fixed or not all(map(graph.is_feature_map, tensors)):
        return False
    _, channels, height, width = graph.shapes[node.output[0]]
    return channels >= MIN_CHANNELS and min(height, width) > 1


def activation_of(node: NodeProto, graph: Graph) -> str | None:
    """The activation of its first input that this node computes, or is the last step of."""
    if node.op_type != "Mul":
        return node.op_type if node.op_type in FLOORS else None
    gate = graph.producer.get(node.input[1])
    if not gate or gate.input[0] != node.input[0]:
        return None
    if gate.op_type == "HardSigmoid":
        line = attribute(gate, "alpha", 0.2), attribute(gate, "beta", 0.5)
        return "HardSwish" if np.allclose(line, (1 / 6, 0.5)) else None
    return "SiLU" if gate.op_type == "Sigmoid" else None


def _floor(tensor: str, graph: Graph) -> float:
    readers = graph.readers[tensor]
    if tensor in graph.outputs or not readers:
        return -math.inf
    last = readers[-1]
    alone = all(node is last or node.output[0] in last.input for node in readers)
    return FLOORS.get(activation_of(last, graph) or "", -math.inf) if alone else -math.inf


def _is_pixels(tensor: str, graph: Graph) -> bool:
    steps: list[str] = []
    while tensor in graph.producer and len(steps) < 3:
        steps.append(graph.producer[tensor].op_type)
        tensor = graph.producer[tensor].input[0]
    return tensor == graph.input.name and sorted(steps) == ["Cast", "Transpose"]


def moved_inputs(node: NodeProto, graph: Graph) -> list[str]:
    """The inputs of a node that only moves values, so can move their 8-bit codes; else none."""
    if node.op_type in ("Concat", "Split"):
        moves = attribute(node, "axis", 0) in (1, -3)
    elif node.op_type == "Resize":
        moves = attribute(node, "mode", b"nearest") == b"nearest"
    else:
        moves = node.op_type == "MaxPool"
    inputs = list(node.input if node.op_type == "Concat" else node.input[:1])
    return inputs if moves and all(map(graph.is_feature_map, [*inputs, *node.output])) else []


def find_families(graph: Graph, layers: Collection[Layer]) -> list[list[str]]:
    """The tensors that these layers read, traced back through moves to where they are computed.

    Tensors that meet in a concatenation form one family, and must share a zero point.
    """
    families: list[set[str]] = []
    for layer in layers:
        if not layer.reads_pixels:
            sources = sources_of(layer.input, graph)
            related = [family for family in families if family & sources]
            families = [family for family in families if family not in related]
            families.append(sources.union(*related))
    return [sorted(family) for family in families]


def sources_of(tensor: str, graph: Graph) -> set[str]:
    inputs = moved_inputs(graph.producer[tensor], graph)
    return set().union(*(sources_of(name, graph) for name in inputs)) if inputs else {tensor}
