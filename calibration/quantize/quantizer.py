"""Calibrates once, then writes a graph for any target, choice of ranges and set of layers."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from calibration.frames import Picks
from calibration.quantize.graph import Graph
from calibration.quantize.grids import Grid, fit_grids, reach
from calibration.quantize.heads import PLAIN, plan_heads
from calibration.quantize.kernels import KernelPlacer, runs_as_gemm
from calibration.quantize.layers import Layer, find_families, find_layers, sources_of
from calibration.quantize.placement import Placer, Plan
from calibration.quantize.ranges import Method
from calibration.quantize.rounding import Rounded, round_weights
from calibration.quantize.statistics import observe
from calibration.quantize.targets import Target
from calibration.session import Draft
from edge.errors import InputError
from edge.manifest import Description

# A step for each channel costs a pass over the tensor, except on OpenVINO. A tensor as large as
# the frame gets them only if they cut its rounding noise to 1 / (1 + this).
CHANNEL_PRICE = 0.7
# Fine maps hold edges and colours, which any image stirs. Coarse maps hold objects, and a channel
# that slept through calibration may be the one that sees a person on the floor. So a channel's
# own extremes are trusted less there, and less everywhere if the images are all alike.
FINE_STRIDE = 4
FINE_TRUST, COARSE_TRUST = (0.65, 0.85), (0.05, 0.5)  # from one room to varied images

Ranges = Mapping[int, Method]  # by the stride of the feature map


class Quantizer:
    def __init__(self, fp32: bytes, model: Description, picks: Picks) -> None:
        self._graph, self._model, self.variety = Graph(fp32), model, picks.variety
        self.layers = find_layers(self._graph)
        if not self.layers:
            raise InputError(f"{model.name} has no convolution that could run in INT8")
        self._statistics = observe(
            self._graph, self.layers.values(), picks.images, model.input_size
        )
        self._rounded: dict[tuple, Rounded] = {}
        self.strides = sorted(set(map(self.stride_of, self._statistics.histograms)))

    def stride_of(self, tensor: str) -> int:
        ratio = self._model.input_size[0] / self._graph.shapes[tensor][2]
        return 2 ** max(round(math.log2(ratio)), 0)

    def quantize(self, target: Target, ranges: Ranges, names: Collection[str]) -> Draft:
        """The graph in which the layers with these names run on integers."""
        layers = {name: layer for name, layer in self.layers.items() if name in names}
        if target.engine == "tensorrt":  # Three channels gain nothing from INT8 on a GPU.
            layers = {name: layer for name, layer in layers.items() if not layer.reads_pixels}
        kernels = target.engine == "onnxruntime"
        stored = self._stored(layers.values(), target, ranges)
        heads = plan_heads(self._graph, self._model, target, self.layers, layers, stored)
        sums = self._sums(layers.values(), stored, ranges) if kernels else {}

        def rounded(layer: Layer, steps: np.ndarray) -> Rounded:
            key = layer.name, steps.tobytes(), target.narrow_sums
            if key not in self._rounded:
                patches = self._statistics.patches[layer.name]
                self._rounded[key] = round_weights(layer, patches, steps, target.narrow_sums)
            return self._rounded[key]

        plan = Plan(target, layers, stored, sums, heads, rounded)
        onnx = (KernelPlacer if kernels else Placer)(self._graph, plan).write()
        encodings = [heads.get(name, PLAIN).encoding for name in self._graph.outputs]
        return Draft(onnx, encodings if heads else [])

    def _stored(self, layers: Collection[Layer], target: Target, ranges: Ranges) -> dict[str, Grid]:
        # Padding adds the code 0, which on TensorRT is a true zero only in a symmetric grid.
        padded = [layer for layer in layers if not layer.is_pointwise]
        symmetric = {name for layer in padded for name in sources_of(layer.input, self._graph)}
        # onnxruntime's integer kernels write these tensors themselves, in any steps.
        direct = {layer.result for layer in layers if target.engine == "onnxruntime"}
        stored: dict[str, Grid] = {}
        for family in find_families(self._graph, layers):
            zero = 128 if target.engine == "tensorrt" and symmetric.intersection(family) else None
            reaches = [
                self._reach(name, ranges, free=target.engine == "openvino" or name in direct)
                for name in family
            ]
            stored.update(zip(family, fit_grids(reaches, zero), strict=True))
        return stored

    def _sums(
        self, layers: Collection[Layer], stored: Mapping[str, Grid], ranges: Ranges
    ) -> dict[str, Grid]:
        sums = {}
        for layer in layers:
            grid = stored.get(layer.result)
            if grid and (layer.result == layer.name or grid.zero == 0):
                sums[layer.name] = grid
            elif not runs_as_gemm(layer):
                sums[layer.name] = fit_grids([self._reach(layer.name, ranges, layer.floor)])[0]
        return sums

    def _reach(
        self, tensor: str, ranges: Ranges, floor: float = -math.inf, *, free: bool = False
    ) -> np.ndarray:
        size = math.prod(self._graph.shapes[tensor]) / math.prod(self._model.input_shape)
        price, stride = 0 if free else CHANNEL_PRICE * size, self.stride_of(tensor)
        least, most = FINE_TRUST if stride <= FINE_STRIDE else COARSE_TRUST
        trust = least + (most - least) * self.variety
        return reach(self._statistics.histograms[tensor], ranges[stride], price, trust, floor)
