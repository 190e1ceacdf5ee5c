"""Writes the Q/DQ graph for onnxruntime, in the patterns that it turns into integer kernels.

It fuses DQ-Conv-Q and DQ-Gemm, and nothing after them. Its kernels work channels-last, and its
optimiser cancels the transpositions that are written here.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import NodeProto

from calibration.quantize.graph import attribute
from calibration.quantize.grids import Grid
from calibration.quantize.layers import Layer, activation_of, moved_inputs
from calibration.quantize.placement import PIXELS, Coded, Placer
from calibration.quantize.rounding import Rounded

# The fast kernels want input channels in fours, and output channels in sixteens.
CELL = 4
LANES = 16
NARROWEST_GEMM = 32


def runs_as_gemm(layer: Layer) -> bool:
    """Gemm gives its sums in float, which spares a rounding; narrow ones are slower than Conv."""
    linear = layer.floor == -math.inf
    wide = len(layer.weights) >= NARROWEST_GEMM
    return layer.is_pointwise and not layer.reads_pixels and (wide or linear)


class KernelPlacer(Placer):
    """Here a coded tensor is the integers themselves, and each reader dequantises them."""

    def compute(self, node: NodeProto) -> list[str]:
        inputs = [self.floats.get(name, name) for name in node.input]
        if node.op_type == "GlobalAveragePool" and self.graph.is_feature_map(node.input[0]):
            return [self._mean(inputs[0], *self.graph.shapes[node.input[0]][2:])]
        if activation_of(node, self.graph) == "SiLU" and self.graph.is_feature_map(node.input[0]):
            # In one pass: the optimiser misses this fusion behind a DQ. Older releases cannot turn
            # the operator channels-last by themselves.
            value = self.channels_last(inputs[0])
            value = self.add("QuickGelu", value, alpha=1.0, domain="com.microsoft")
            return [self._channels_first(value)]
        if node.op_type == "Split" and moved_inputs(node, self.graph):
            return self._split(node, inputs[0])
        return self.writer.copy(node, inputs)

    def encode(self, value: str, grid: Grid, like: str) -> str:
        step = grid.steps[0]
        if np.ptp(grid.steps):
            value, step = self.times(value, grid.gains, like), grid.scale
        return self.add("QuantizeLinear", value, np.float32(step), self.zero_point(grid.zero))

    def integers(self, coded: Coded) -> str:
        return coded.name

    def per_channel(self, factors: np.ndarray, like: str) -> str:
        """A whole row of factors: broadcasting restarts for every run of them."""
        row = np.array([1, 1, 1, self.graph.shapes[like][3]])
        return self.add("Tile", super().per_channel(factors, like), row)

    def move(self, node: NodeProto, inputs: list[str], grid: Grid) -> list[str]:
        if node.op_type == "Split":
            return self._split(node, inputs[0])
        rule = attribute(node, "coordinate_transformation_mode"), attribute(node, "nearest_mode")
        before, after = self.graph.shapes[node.input[0]], self.graph.shapes[node.output[0]]
        if rule != (b"asymmetric", b"floor") or after[2] % before[2] or after[3] % before[3]:
            return super().move(node, inputs, grid)
        value = self.channels_last(inputs[0])
        for axis in (3, 2):  # Gather copies whole pixels, and Resize single bytes.
            places = np.arange(after[axis]) * before[axis] // after[axis]
            value = self.add("Gather", value, places, axis=axis - 1)
        return [self._channels_first(value)]

    def convolve(self, layer: Layer) -> str:
        if layer.reads_pixels:
            return self._stem(layer)
        codes, grid = self.coded[layer.input]
        if self.is_packed(layer.name):
            zero = self.zero_point(0)
            codes = self._kernel(layer, self.weights(layer, grid), 1, zero)
            return self.pack(self._dequantize(codes, 1, zero)) if zero else codes
        if layer.name not in self.plan.sums:
            return self._gemm(layer, codes, grid)
        sums = self.plan.sums[layer.name]
        zero = self.zero_point(sums.zero)
        codes = self._kernel(layer, self._towards_sums(layer, grid), sums.scale, zero)
        return self._from_sums(layer, codes, zero)

    def _kernel(self, layer: Layer, weights: Rounded, scale: float, zero: np.generic) -> str:
        """Codes in, codes out. Spare channels are added where they unlock the fast kernel."""
        (codes, grid), attributes = self.coded[layer.input], layer.attributes
        channels = len(layer.weights)
        depthwise = layer.groups == channels and layer.weights.shape[1] == 1
        spare = -channels % LANES if depthwise or layer.groups == 1 else 0
        weights = Rounded(*(part[np.arange(channels + spare) % channels] for part in weights))
        if depthwise and spare:
            codes = self.add("Pad", codes, np.array([0, 0, 0, 0, 0, spare, 0, 0]))
            attributes["group"] += spare
        source = self._dequantize(codes, grid.scale, self.zero_point(grid.zero))
        value = self._conv(source, grid, weights, attributes)
        codes = self.add("QuantizeLinear", value, np.float32(scale), zero)
        return self._channels(codes, 0, channels) if spare else codes

    def _from_sums(self, layer: Layer, codes: str, zero: np.generic) -> str:
        sums = self.plan.sums[layer.name]
        if sums is self.plan.stored.get(layer.result) and zero == self.zero_point(sums.zero):
            self.coded[layer.result] = Coded(codes, sums)
        return self.times(self._dequantize(codes, sums.scale, zero), 1 / sums.gains, layer.name)

    def _stem(self, layer: Layer) -> str:
        """Straight from the frame's bytes; on x86, four pixels at a time as twelve channels."""
        image, sums = self.graph.input.name, self.plan.sums[layer.name]
        weights, attributes = self._towards_sums(layer, PIXELS), layer.attributes
        width = self.graph.shapes[image][2]
        _, channels, rows, columns = self.graph.shapes[layer.name]
        stride = attributes["strides"][1]
        plain = layer.groups == 1 and attributes.get("dilations", [1, 1]) == [1, 1]
        fits = width % CELL == 0 and CELL % stride == 0 and columns * stride == width
        if plain and fits and not self.plan.target.signed:
            image, weights, attributes = self._in_cells(image, weights, attributes)
        source = self._dequantize(self._channels_first(image), PIXELS.scale, np.uint8(0))
        value = self._conv(source, PIXELS, weights, attributes)
        value = self.add("QuantizeLinear", value, np.float32(sums.scale), np.uint8(sums.zero))
        shape = np.array([1, rows, columns, channels])
        value = self._channels_first(self.add("Reshape", self.channels_last(value), shape))
        return self._from_sums(layer, value, np.uint8(sums.zero))

    def _in_cells(
        self, image: str, weights: Rounded, attributes: dict[str, Any]
    ) -> tuple[str, Rounded, dict[str, Any]]:
        """Padded before it is cut, so that the kernel starts with a cell and spans the fewest."""
        (down, stride), (top, left, bottom, _) = attributes["strides"], attributes["pads"]
        _, height, width, colours = self.graph.shapes[image]
        weights = _widened(weights, stride)
        right = (weights.codes.shape[3] - 1) * CELL - left
        rows = self.add("Reshape", image, np.array([height, width * colours]))
        rows = self.add("Pad", rows, np.array([0, left, 0, right]) * colours)
        cells = self.add("Reshape", rows, np.array([1, height, -1, CELL * colours]))
        return cells, weights, {"strides": [down, 1], "pads": [top, 0, bottom, 0]}

    def _gemm(self, layer: Layer, codes: str, grid: Grid) -> str:
        height, width = self.graph.shapes[layer.name][2:]
        rows = self.add("Reshape", self.channels_last(codes), np.array([height * width, -1]))
        weights, units, bias = self.weights(layer, grid)
        value = self.add(
            "Gemm",
            self._dequantize(rows, grid.scale, self.zero_point(grid.zero)),
            self.dequantized_weights(weights[:, :, 0, 0].T, units / grid.scale, axis=1),
            self._bias(bias, units, grid),
        )
        value = self.add("Reshape", value, np.array([1, height, width, len(weights)]))
        return self._channels_first(value)

    def _split(self, node: NodeProto, value: str) -> list[str]:
        """As slices, which the optimiser turns channels-last, and drops if nothing reads them."""
        ends = np.cumsum([0, *(self.graph.shapes[name][1] for name in node.output)]).tolist()
        return [self._channels(value, start, end) for start, end in pairwise(ends)]

    def _channels(self, value: str, start: int, end: int) -> str:
        return self.add("Slice", value, *np.array([[start], [end], [1]]))

    def _mean(self, value: str, height: int, width: int) -> str:
        """As a product, because the pooling operator would be run channels-first."""
        rows = self.add("Reshape", self.channels_last(value), np.array([height * width, -1]))
        shares = np.full((1, height * width), 1 / (height * width), np.float32)
        return self.add("Reshape", self.add("MatMul", shares, rows), np.array([1, -1, 1, 1]))

    def _towards_sums(self, layer: Layer, grid: Grid) -> Rounded:
        codes, units, bias = self.weights(layer, grid)
        gains = self.plan.sums[layer.name].gains
        return Rounded(codes, units * gains, bias * gains)

    def _conv(self, source: str, grid: Grid, weights: Rounded, attributes: dict[str, Any]) -> str:
        kernel = self.dequantized_weights(weights.codes, weights.units / grid.scale)
        bias = self._bias(weights.bias, weights.units, grid)
        return self.add("Conv", source, kernel, bias, **attributes)

    def _bias(self, bias: np.ndarray, units: np.ndarray, grid: Grid) -> str:
        scales = (units / grid.scale).astype(np.float32) * np.float32(grid.scale)
        return self.add("DequantizeLinear", np.rint(bias / units).astype(np.int32), scales, axis=0)

    def _dequantize(self, codes: str, scale: float, zero: np.generic) -> str:
        return self.add("DequantizeLinear", codes, np.float32(scale), zero)

    def _channels_first(self, value: str) -> str:
        return self.add("Transpose", value, perm=(0, 3, 1, 2))


def _widened(weights: Rounded, stride: int) -> Rounded:
    """The same convolution over cells of pixels, giving all of a cell's outputs as channels."""
    outputs, colours, height, width = weights.codes.shape
    starts = range(0, CELL, stride)
    cells = math.ceil((starts[-1] + width) / CELL)
    codes = np.zeros((len(starts), outputs, colours, height, cells * CELL), np.int8)
    for shifted, start in zip(codes, starts, strict=True):
        shifted[..., start : start + width] = weights.codes
    codes = np.moveaxis(codes.reshape(-1, colours, height, cells, CELL), 4, 1)
    return Rounded(
        codes.reshape(-1, CELL * colours, height, cells),
        np.tile(weights.units, len(starts)),
        np.tile(weights.bias, len(starts)),
    )
