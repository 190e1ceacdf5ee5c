"""Writes the Q/DQ graph for engines that fuse a convolution with what follows it.

Only the inputs of convolutions are quantised, which suits OpenVINO and TensorRT.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from calibration.quantize.graph import Graph, Writer
from calibration.quantize.grids import Grid
from calibration.quantize.heads import PLAIN, HeadPlan
from calibration.quantize.layers import Layer, activation_of, moved_inputs
from calibration.quantize.rounding import Rounded
from calibration.quantize.targets import Target

# A scale of 1 would be exact too, but OpenVINO drops such a pair and convolves in float.
PIXELS = Grid(np.ones(3), 0, 1 / 255)

Output = tuple[str, ValueInfoProto]


class Plan(NamedTuple):
    target: Target
    layers: Mapping[str, Layer]  # those that run on integers
    stored: Mapping[str, Grid]  # the tensors that they read
    sums: Mapping[str, Grid]  # their outputs before the activation, where those are 8-bit too
    heads: Mapping[str, HeadPlan]
    round_weights: Callable[[Layer, np.ndarray], Rounded]


class Coded(NamedTuple):
    """The 8-bit version of a tensor."""

    name: str
    grid: Grid


class Placer:
    """Writes both versions of every tensor; the writer then drops whichever nothing reads."""

    def __init__(self, graph: Graph, plan: Plan) -> None:
        self.graph, self.plan = graph, plan
        self.writer = Writer(graph)
        self.add = self.writer.add
        self.floats: dict[str, str] = {}
        self.coded: dict[str, Coded] = {}

    def write(self) -> bytes:
        for node in self.graph.nodes:
            if layer := self.plan.layers.get(node.output[0]):
                self.floats[layer.name] = self.convolve(layer)
            else:
                self._shrink_gate_weights(node)
                self.floats.update(zip(node.output, self.compute(node), strict=True))
                self._move_codes(node)
            for name in node.output:
                if name not in self.coded and (grid := self.plan.stored.get(name)):
                    self.coded[name] = Coded(self.encode(self.floats[name], grid, name), grid)
        outputs = [output for name in self.graph.outputs for output in self._outputs(name)]
        return self.writer.finish(*zip(*outputs, strict=True))

    def compute(self, node: NodeProto) -> list[str]:
        if activation_of(node, self.graph) == "HardSwish":  # OpenVINO fuses only this spelling.
            return [self.add("HardSwish", self.floats[node.input[0]])]
        # A sum fuses into the convolution before it only if the residual comes as 8 bits.
        residuals = self.coded if node.op_type == "Add" else {}
        inputs = [
            self._restore(name) if name in residuals else self.floats.get(name, name)
            for name in node.input
        ]
        return self.writer.copy(node, inputs)

    def encode(self, value: str, grid: Grid, like: str) -> str:
        value = self.times(value, grid.gains, like)
        if offset := self._offset(grid):
            value = self.add("Sub", value, np.float32(offset * grid.scale))
        return self._round_trip(value, grid)

    def move(self, node: NodeProto, inputs: list[str], grid: Grid) -> list[str]:
        outputs = self.writer.copy(node, [*inputs, *node.input[len(inputs) :]])
        if self.plan.target.engine == "tensorrt":
            return [self._round_trip(output, grid) for output in outputs]
        return outputs

    def convolve(self, layer: Layer) -> str:
        if layer.reads_pixels:
            source = Coded(self.encode(self.floats[layer.input], PIXELS, layer.input), PIXELS)
        else:
            source = self.coded[layer.input]
        codes, units, bias = self.weights(layer, source.grid)
        bias = bias + self._offset(source.grid) * units * codes.sum(axis=(1, 2, 3))
        weights = self.dequantized_weights(codes, units / source.grid.scale)
        value, attributes = source.name, layer.attributes
        if self._offset(source.grid) and any(attributes["pads"]):
            value = self._padded(source, attributes.pop("pads"))
        value = self.add("Conv", value, weights, bias.astype(np.float32), **attributes)
        return self.pack(value) if self.is_packed(layer.name) else value

    def weights(self, layer: Layer, grid: Grid) -> Rounded:
        """A packed head's layer gives its codes directly, and a deferred one only some channels."""
        codes, units, bias = self.plan.round_weights(layer, grid.steps)
        encoding, _, kept = self.plan.heads.get(layer.name, PLAIN)
        if kept:
            return Rounded(codes[kept], units[kept], bias[kept])
        return Rounded(codes, units / encoding.scale, (bias - encoding.offset) / encoding.scale)

    def dequantized_weights(self, codes: np.ndarray, scales: np.ndarray, axis: int = 0) -> str:
        zeros = np.zeros(len(scales), np.int8)
        return self.add("DequantizeLinear", codes, scales.astype(np.float32), zeros, axis=axis)

    def integers(self, coded: Coded) -> str:
        return self.add("QuantizeLinear", coded.name, np.float32(coded.grid.scale), np.uint8(0))

    def is_packed(self, name: str) -> bool:
        return self.plan.heads.get(name, PLAIN).is_packed

    def pack(self, value: str) -> str:
        return self.add("QuantizeLinear", value, np.float32(1), np.uint8(0))

    def times(self, value: str, factors: np.ndarray, like: str) -> str:
        if np.ptp(factors):
            return self.add("Mul", value, self.per_channel(factors.astype(np.float32), like))
        return value if factors[0] == 1 else self.add("Mul", value, np.float32(factors[0]))

    def per_channel(self, factors: np.ndarray, like: str) -> np.ndarray | str:
        return factors.reshape(1, -1, 1, 1)

    def zero_point(self, zero: int) -> np.generic:
        return (np.int8 if self.plan.target.signed else np.uint8)(self.plan.target.code(zero))

    def channels_last(self, value: str) -> str:
        return self.add("Transpose", value, perm=(0, 2, 3, 1))

    def _shrink_gate_weights(self, node: NodeProto) -> None:
        """Squeeze-and-excitation runs in float, but its weights can be most of a file's size."""
        pooled = node.op_type == "Conv" and self.graph.shapes.get(node.output[0], ())[2:] == (1, 1)
        weights = self.graph.constants.get(node.input[1]) if pooled else None
        if weights is not None and self.plan.target.engine == "tensorrt":  # it casts no int8
            halves = weights.astype(np.float16)
            self.floats[node.input[1]] = self.add("Cast", halves, to=TensorProto.FLOAT)
        elif weights is not None:
            steps = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 127 + np.float32(1e-20)
            codes = self.add("Cast", np.rint(weights / steps).astype(np.int8), to=TensorProto.FLOAT)
            self.floats[node.input[1]] = self.add("Mul", codes, steps)

    def _offset(self, grid: Grid) -> int:
        """Values are shifted until they need no zero point, and the reader's bias undoes it.

        TensorRT takes none, and OpenVINO pays for one in every convolution.
        """
        return -self.plan.target.code(grid.zero)

    def _padded(self, source: Coded, pads: list[int]) -> str:
        """With the code of a true zero, which a convolution's own padding is not after a shift."""
        edges = np.array([0, 0, *pads[:2], 0, 0, *pads[2:]])
        codes = self.add("Pad", self.integers(source), edges, np.uint8(source.grid.zero))
        return self.add("DequantizeLinear", codes, np.float32(source.grid.scale), np.uint8(0))

    def _round_trip(self, value: str, grid: Grid) -> str:
        scale, zero = np.float32(grid.scale), self.zero_point(grid.zero + self._offset(grid))
        codes = self.add("QuantizeLinear", value, scale, zero)
        return self.add("DequantizeLinear", codes, scale, zero)

    def _restore(self, name: str) -> str:
        value, grid = self.coded[name]
        if offset := self._offset(grid):
            value = self.add("Add", value, np.float32(offset * grid.scale))
        return self.times(value, 1 / grid.gains, name)

    def _move_codes(self, node: NodeProto) -> None:
        names = moved_inputs(node, self.graph)
        if not names or not all(name in self.coded for name in names):
            return
        inputs, grids = zip(*(self.coded[name] for name in names), strict=True)
        steps = np.concatenate([grid.steps for grid in grids])
        ends = np.cumsum([self.graph.shapes[name][1] for name in node.output])
        outputs = self.move(node, list(inputs), grids[0])
        for name, output, part in zip(node.output, outputs, np.split(steps, ends), strict=False):
            self.coded[name] = Coded(output, grids[0]._replace(steps=part))

    def _outputs(self, name: str) -> list[Output]:
        value, shape = self.floats[name], self.graph.shapes[name]
        head = self.plan.heads.get(name, PLAIN)
        if head.encoding.channels_last:
            value, shape = self.channels_last(value), (1, *shape[2:], shape[1])
        if not head.deferred:
            return [_output(name, value, np.uint8 if head.is_packed else np.float32, shape)]
        kept = [_output(name, value, np.float32, (*shape[:3], len(head.kept)))] if head.kept else []
        return kept + self._left_to_decoder(name, *head.deferred)

    def _left_to_decoder(self, head: str, first: Layer, *others: Layer) -> list[Output]:
        """A layer's input codes, and the float weights that give the head from them."""
        source = self.coded[first.input]
        zero = self.zero_point(source.grid.zero)
        codes = self.channels_last(self.integers(source))
        _, depth, height, width = self.graph.shapes[first.input]
        weights = first.weights * source.grid.steps[:, None, None]
        matrices = [_matrix(weights, first.bias - zero * weights.sum(axis=(1, 2, 3)))]
        matrices += [_matrix(layer.weights, layer.bias) for layer in others]
        return [
            _output(f"{head}/input", codes, type(zero), (1, height, width, depth)),
            *(
                _output(
                    f"{head}/weights{index}", self.add("Identity", each), np.float32, each.shape
                )
                for index, each in enumerate(matrices)
            ),
        ]


def _matrix(weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    rows = weights.transpose(2, 3, 1, 0).reshape(-1, len(weights))
    return np.vstack([rows, bias]).astype(np.float32)


def _output(name: str, value: str, dtype: type, shape: Sequence[int]) -> Output:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return value, helper.make_tensor_value_info(name, kind, [side or None for side in shape])
