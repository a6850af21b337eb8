"""Constant weights, with what every product needs of them worked out once."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from jst_ops.limbs import EXACT_BITS, Array, peak, split
from jst_ops.winograd import Tiling

BLOCK_ELEMENTS = 1 << 16
"""So many weights stay in the processor's cache while they are converted and multiplied."""
LEAST_ROWS = 32
_LEAST_LIMB_BITS = 8


class Weights:
    """Integers of any width, by which sums along `axis` are weighted. They must not change."""

    def __init__(self, values: Array, axis: int) -> None:
        self.values, self.axis = values, axis
        self._transformed: dict[Tiling, Array] = {}

    @cached_property
    def sums(self) -> tuple[Array, Array]:
        """The sums of the positive and of the negative weights, as Python's integers."""
        fits = peak(self.values) * self.values.shape[self.axis] < 2**63
        terms = self.values if fits else self.values.astype(object)
        positive = np.maximum(terms, 0).sum(self.axis, keepdims=True).astype(object)
        return positive, terms.sum(self.axis, keepdims=True).astype(object) - positive

    @cached_property
    def gain(self) -> int:
        """The largest sum of magnitudes."""
        positive, negative = self.sums
        return int((positive - negative).max(initial=0))

    @cached_property
    def floats(self) -> Array:
        """A copy in float64, for weights that each meet many values."""
        return self.values.astype(np.float64)

    def is_exact(self, most: int) -> bool:
        """Whether float64 holds every partial sum over values of at most that magnitude."""
        return max(most, 1) * self.gain <= 1 << EXACT_BITS

    def limbs_of(self, x: Array, most: int) -> list[tuple[int, Array]] | None:
        """x in limbs whose weighted sums are exact in float64, if |x| ≤ `most` allows a few."""
        if self.is_exact(most) or self.is_exact(most := peak(x)):
            return [(0, x)]
        width = EXACT_BITS - self.gain.bit_length()
        return split(x, max(most.bit_length(), 1), width) if width >= _LEAST_LIMB_BITS else None

    def transformed(self, tiling: Tiling) -> Array:
        """Filters [M, C × 3 × 3] in Winograd's form."""
        if tiling not in self._transformed:
            filters = self.values.reshape(len(self.values), -1, 3, 3)
            self._transformed[tiling] = tiling.transform(filters)
        return self._transformed[tiling]


def times(x: Array, matrix: Array) -> Array:
    """x [M, K] @ integers [K, N] in float64, without a whole copy of those."""
    if matrix.T.flags.c_contiguous:
        return np.concatenate([block @ x.T for _, block in _blocks(matrix.T, len(x))]).T
    total = np.zeros((len(x), matrix.shape[1]))
    width = BLOCK_ELEMENTS // LEAST_ROWS
    for start in range(0, total.shape[1], width):
        columns = slice(start, start + width)
        for rows, block in _blocks(matrix[:, columns], len(x)):
            total[:, columns] += x[:, rows] @ block
    return total


def _blocks(matrix: Array, readers: int) -> Iterator[tuple[slice, Array]]:
    """Runs of rows in float64, in one buffer. More `readers` make longer runs worthwhile."""
    step = max(BLOCK_ELEMENTS // max(matrix.shape[1], 1), 4 * readers, LEAST_ROWS)
    buffer = np.empty((min(step, len(matrix)), matrix.shape[1]))
    for start in range(0, max(len(matrix), 1), step):
        rows = slice(start, start + step)
        block = buffer[: len(matrix[rows])]
        block[:] = matrix[rows]
        yield rows, block
