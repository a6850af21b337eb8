"""3×3 convolutions in fewer multiplications, by Winograd's F(2×2, 3×3) and F(4×4, 3×3).

Their matrices are scaled to integers. So every value on the way is an integer, which float64
holds exactly while it is small enough, and the division at the end leaves no remainder.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jst_ops.limbs import Array
from jst_ops.window import Window

_BLOCK_TILES = 256
_LEAST_CHANNELS = 32
_LEAST_TILES = 36


@dataclass(frozen=True, eq=False)
class Tiling:
    """Along one axis, results × `divisors` = `outputs` @ ((`taps` @ filter) × (`inputs` @ x))."""

    inputs: Array
    taps: Array
    outputs: Array
    divisors: Array

    @cached_property
    def growth(self) -> int:
        """No partial sum exceeds this × the largest |x| × a filter's sum of magnitudes."""
        terms = np.abs(self.taps) * np.abs(self.inputs).sum(1, keepdims=True)
        return int((np.abs(self.outputs) @ terms).max()) ** 2

    def suits(self, x: tuple[int, ...], filters: int, window: Window) -> bool:
        """Whether it applies to x of that shape, and saves more than its transforms cost."""
        if window.kernel != (3, 3) or not window.strides == window.dilations == (1, 1):
            return False
        tiles = math.prod(size // len(self.outputs) for size in window.output_shape(x[2:]))
        return min(x[1], filters) >= _LEAST_CHANNELS and tiles >= _LEAST_TILES

    def transform(self, w: Array) -> Array:
        """Filters [M, C, 3, 3] as one matrix [C, M] for each point of a tile."""
        taps = np.ascontiguousarray(w.transpose(2, 3, 1, 0), np.float64)
        points = _on_both_axes(self.taps) @ taps.reshape(9, -1)
        return np.asarray(points).reshape(-1, *taps.shape[2:])

    def conv(self, x: Array, transformed: Array, window: Window) -> Array:
        """x [N, C, H, W] convolved with transformed filters, in int64.

        Channels lie last in memory, in the result too, so that tiles are copied in long runs.
        """
        points, channels, filters = transformed.shape
        size, (height, width) = len(self.outputs), window.output_shape(x.shape[2:])
        down, across = -(-height // size), -(-width // size)
        inputs, outputs = _on_both_axes(self.inputs), _on_both_axes(self.outputs)
        divisors = np.kron(self.divisors, self.divisors)[:, None]
        padded = np.zeros((down * size + 2, across * size + 2, channels))
        top, left = window.pads[:2]
        windows = sliding_window_view(padded, (size + 2, size + 2, channels))[::size, ::size, 0]
        tiles = windows.transpose(2, 3, 0, 1, 4)
        out = np.empty((len(x), down, size, across, size, filters), np.int64)
        step = -(-_BLOCK_TILES // across)
        for image, result in zip(x, out, strict=True):
            padded[top : top + x.shape[2], left : left + x.shape[3]] = image.transpose(1, 2, 0)
            for row in range(0, down, step):
                spread = inputs @ tiles[:, :, row : row + step].reshape(points, -1)
                sums = spread.reshape(points, -1, channels) @ transformed
                block = outputs @ sums.reshape(points, -1)
                block /= divisors
                target = result[row : row + step].transpose(1, 3, 0, 2, 4)
                target[...] = block.reshape(target.shape)
        whole = out.reshape(len(x), down * size, across * size, filters)
        return whole[:, :height, :width].transpose(0, 3, 1, 2)


def _on_both_axes(matrix: Array) -> Array:
    return np.kron(matrix, matrix).astype(np.float64)


BY_TWO = Tiling(
    np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]),
    np.array([[1, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 1]]),
    np.array([[2, 1, 1, 0], [0, 1, -1, -2]]),
    np.array([2.0, 2.0]),
)
BY_FOUR = Tiling(
    np.array(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ]
    ),
    np.array([[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]]),
    np.array(
        [[6, -4, -4, 1, 1, 0], [0, -2, 2, 1, -1, 0], [0, -1, -1, 1, 1, 0], [0, -1, 1, 2, -2, 6]]
    ),
    np.array([24.0, 12.0, 6.0, 6.0]),
)
