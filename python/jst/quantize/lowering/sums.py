"""Shared compositions that reduce: sums as matrix products, extremes as pools."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from jst.quantize.algebra import concat, matmul, max_pool, reshape, take, transpose
from jst.quantize.lowering.layout import axes_of
from jst.quantize.real import Value
from jst_ops.window import Window


def reduce_rows(x: Value, axes: Iterable[int], reduce: Callable[[Value], Value]) -> Value:
    """x reduced over `axes`, which keep length 1. `reduce` gives one value for each matrix row."""
    chosen = [axis for axis in axes_of(axes, x.rank) if x.shape[axis] != 1]
    if not chosen:
        return x
    kept = [axis for axis in range(x.rank) if axis not in chosen]
    if any(x.shape[axis] != 1 for axis in kept if axis > chosen[0]):
        moved = transpose(x, kept + chosen)
    else:
        moved = x
    rows = reshape(moved, (-1, math.prod(x.shape[axis] for axis in chosen)))
    return reshape(reduce(rows), [1 if axis in chosen else n for axis, n in enumerate(x.shape)])


def total(x: Value, axes: Iterable[int]) -> Value:
    """The exact sum over `axes`, which keep length 1."""
    return reduce_rows(x, axes, lambda rows: matmul(rows, np.ones((rows.shape[1], 1), np.int64)))


def mean(x: Value, axes: Iterable[int]) -> Value:
    """The mean over `axes`, which keep length 1."""
    summed = total(x, axes)
    return summed if summed.size == x.size else summed / (x.size // summed.size)


def largest(x: Value, axes: Iterable[int]) -> Value:
    """The maximum over `axes`, which keep length 1."""

    def pool(rows: Value) -> Value:
        return max_pool(reshape(rows, (1, *rows.shape)), Window.plain(rows.shape[1]))

    return reduce_rows(x, axes, pool)


def product(x: Value, axes: Iterable[int]) -> Value:
    """The product over `axes`, which keep length 1, as a balanced tree."""

    def multiply(rows: Value) -> Value:
        while (count := rows.shape[1]) > 1:
            half = count // 2
            pairs = take(rows, range(half), 1) * take(rows, range(half, 2 * half), 1)
            rows = concat([pairs, take(rows, [-1], 1)], 1) if count % 2 else pairs
        return rows

    return reduce_rows(x, axes, multiply)
