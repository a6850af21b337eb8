"""Shared compositions that read and write at computed indices.

Their tensors are [batch, place, width], and their indices [batch, count].
"""

import numpy as np

from jst.quantize.algebra import lookup, matmul, maximum, require, reshape, step, transpose
from jst.quantize.lowering.compare import one_hot, where
from jst.quantize.lowering.layout import along
from jst.quantize.lowering.sums import largest, product
from jst.quantize.real import Value, lift


def wrapped(index: Value, size: int) -> Value:
    """The index, with a negative one counted from the end of an axis of that size."""
    return index + size * (1 - step(index))


def from_front(index: Value, size: int) -> Value:
    """As `wrapped`, where an index outside the axis is a named error."""
    return require(wrapped(index, size), 0, size - 1)


def read_rows(x: Value, index: Value) -> Value:
    """Row index[b, i] of x[b], for every b and i."""
    batches, places, width = x.shape
    if x.constant is not None:
        return lookup(index + places * np.arange(batches)[:, None], reshape(x, (-1, width)))
    return matmul(_hits(index, places), x)


def write_rows(x: Value, index: Value, updates: Value, reduction: str) -> Value:
    """x with updates[b, i] combined into row index[b, i] of x[b], in the order of i."""
    (batches, places, width), count = x.shape, index.shape[1]
    hits = _hits(index, places)
    if reduction == "add":
        return x + matmul(transpose(hits, (0, 2, 1)), updates)
    if reduction == "none":
        turns = hits * along(lift(1 + np.arange(count)), 1, 3)
        last = largest(turns, [1])
        stays = step(turns - maximum(last, 1))
        untouched = transpose(step(-last), (0, 2, 1))
        return x * untouched + matmul(transpose(stays, (0, 2, 1)), updates)
    hits, new = reshape(hits, (*hits.shape, 1)), reshape(updates, (batches, count, 1, width))
    old = reshape(x, (batches, 1, places, width))
    if reduction == "mul":
        return reshape(old * product(where(hits, new, 1), [1]), x.shape)
    sign = {"max": 1, "min": -1}[reduction]
    return reshape(maximum(old * sign, largest(where(hits, new, old) * sign, [1])) * sign, x.shape)


def _hits(index: Value, places: int) -> Value:
    return one_hot(reshape(index, (*index.shape, 1)), places)
