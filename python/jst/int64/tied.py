"""A language model often scores its tokens with the transpose of its embedding table."""

import math

import numpy as np

from jst.int64.narrow import LARGE
from jst.tensors import Array, Shape


def can_be_tied(table: Shape) -> bool:
    """Whether a table of this shape is a matrix, and large enough to be worth storing once."""
    return len(table) == 2 and math.prod(table) >= LARGE


def are_tied(table: Array, weights: Array) -> bool:
    """Whether a matrix of weights is the transpose of such a table."""
    if not can_be_tied(table.shape) or weights.shape != table.shape[::-1]:
        return False
    return np.array_equal(table[0], weights[:, 0]) and np.array_equal(table, weights.T)
