"""Reads a raw head in the few cells that matter, however its graph packed it.

`Encoding` describes the packings.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge.manifest import BOX_BRANCH_KERNELS, Encoding

Outputs = Sequence[np.ndarray]  # those of one head

_BLOCK = 128  # cells whose patches are gathered at once, so that they stay in the cache


class HeadReader:
    def __init__(self, encoding: Encoding, anchors: int, channels: int) -> None:
        self._encoding = encoding
        self._scale = np.resize(np.array(encoding.scale, np.float32), (anchors, channels))
        self._offset = np.resize(np.array(encoding.offset, np.float32), (anchors, channels))

    def objects(self, outputs: Outputs, limit: float) -> tuple[np.ndarray, ...]:
        """Anchor, y, x and logits of the boxes whose objectness exceeds the limit."""
        if self._encoding.deferred:
            objectness, features, weights = outputs
            y, x, anchor = _where(objectness[0] > limit)
            cells = _convolve(features[0, y, x].astype(np.float32), weights)
            return anchor, y, x, cells.reshape(-1, *self._scale.shape)[np.arange(len(x)), anchor]
        grid = self._grid(outputs[0])
        grid = grid.reshape(*grid.shape[:2], *self._scale.shape)
        anchor, y, x = _where((grid[..., 4] > self._stored(limit)[:, 4]).transpose(2, 0, 1))
        return anchor, y, x, grid[y, x, anchor] * self._scale[anchor] + self._offset[anchor]

    def scores(self, outputs: Outputs, limit: float) -> tuple[np.ndarray, ...]:
        """y, x and logits of the cells in which a class may exceed the limit."""
        output, lowest = outputs[0], float(self._stored(limit).min())
        if output.dtype == np.uint8:  # Compared with a float, every byte would be converted.
            lowest = int(min(max(lowest, -1), 255) // 1)
        hits, grid = np.flatnonzero(output > lowest), self._grid(output)
        above = np.zeros(grid.shape[:2], bool)
        above.flat[hits // grid.shape[2] if self._encoding.channels_last else hits % above.size] = 1
        y, x = _where(above)
        return y, x, grid[y, x] * self._scale + self._offset

    def sides(self, outputs: Outputs, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The logits of the distances to a box's sides, in these cells."""
        if self._encoding.deferred:
            (features,), *layers = outputs
            return _box_branch(features, self._encoding.padding, layers, y * features.shape[1] + x)
        return self._grid(outputs[0])[y, x] * self._scale + self._offset

    def _stored(self, value: float) -> np.ndarray:
        return (value - self._offset) / self._scale

    def _grid(self, output: np.ndarray) -> np.ndarray:
        return output[0] if self._encoding.channels_last else output[0].transpose(1, 2, 0)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def _where(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """`np.nonzero`, which is ten times slower with more than one axis."""
    return np.unravel_index(np.flatnonzero(mask), mask.shape)


def _convolve(patches: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return patches @ weights[:-1] + weights[-1]


def _box_branch(
    features: np.ndarray, padding: int, layers: Outputs, cells: np.ndarray
) -> np.ndarray:
    """The last layer's output in these cells. Each layer runs only where the next one reads it."""
    *earlier, weights = layers
    height, width, depth = features.shape
    around = _neighbours(height, width, BOX_BRANCH_KERNELS[len(earlier)])[cells]
    is_read = np.zeros(height * width + 1, bool)
    is_read[around] = is_read[-1] = True
    read = np.flatnonzero(is_read[:-1])
    if earlier:
        sums = _box_branch(features, padding, earlier, read)
        inputs, beyond = sums * sigmoid(sums), 0
    else:
        inputs, beyond = features.reshape(-1, depth)[read], padding
    rows = np.vstack([inputs, np.full(inputs.shape[1], beyond, np.float32)])
    places = is_read.cumsum()[around] - 1
    blocks = (places[start : start + _BLOCK] for start in range(0, len(cells), _BLOCK))
    return np.vstack([_convolve(rows[each].reshape(len(each), -1), weights) for each in blocks])


@cache
def _neighbours(height: int, width: int, kernel: int) -> np.ndarray:
    """For each cell, those under a kernel centred on it. One past the last is beyond the edge."""
    cells = np.arange(height * width).reshape(height, width)
    padded = np.pad(cells, kernel // 2, constant_values=cells.size)
    return sliding_window_view(padded, (kernel, kernel)).reshape(cells.size, -1)
