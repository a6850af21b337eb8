"""Holding large weights and tables in little memory.

They take the narrowest type that holds them. Arithmetic in such a type would wrap, so only products
and lookups get to see it. A language model often scores its tokens with the transpose of its
embedding table, and such tied weights are held once.
"""

import math
from typing import Any

import numpy as np

from jst.int64.interval import Interval
from jst.tensors import Array, Shape

LARGE = 1 << 16
"""The fewest elements for which a narrow type is worth having."""
NARROW_TYPES = tuple(map(np.dtype, ("<i1", "<i2", "<i4")))


def type_for(interval: Interval, size: int) -> np.dtype[Any]:
    """The type in which `size` integers of the interval are held."""
    fitting = (each for each in NARROW_TYPES if interval.signed_bits <= 8 * each.itemsize)
    return next(fitting, np.dtype(np.int64)) if size >= LARGE else np.dtype(np.int64)


def is_narrow(values: Array | None) -> bool:
    """Whether these are integers in a type narrower than int64."""
    return values is not None and values.dtype in NARROW_TYPES


def can_be_tied(table: Shape) -> bool:
    """Whether a table of this shape is a matrix, and large enough to be worth storing once."""
    return len(table) == 2 and math.prod(table) >= LARGE


def are_tied(table: Array, weights: Array) -> bool:
    """Whether a matrix of weights is the transpose of such a table."""
    if not can_be_tied(table.shape) or weights.shape != table.shape[::-1]:
        return False
    return np.array_equal(table[0], weights[:, 0]) and np.array_equal(table, weights.T)
