"""Shared compositions around the exponential. Subtracting the maximum keeps it at most 1."""

from collections.abc import Sequence

import numpy as np

from jst.quantize.algebra import function, maximum, reshape, take
from jst.quantize.lowering import attention
from jst.quantize.lowering.sums import largest, total
from jst.quantize.real import Value, apply
from jst.quantize.rows import WideMul, decay, rounded
from jst.tensors import Array

_MANY = 8
"""With so many rows of this length, it pays to divide once for each row."""


def softmax(x: Value, axis: int) -> Value:
    """exp(x), divided by its sum along the axis. Stating that the sum is 1 or more proves it."""
    count = x.shape[axis]
    many = x.constant is None and count >= _MANY and x.size >= _MANY * count
    if many:
        x = attention.with_rounded_scores(x)
        is_open = attention.open_positions(x)
        if axis % x.rank == x.rank - 1 >= 2 and not is_open.all():
            return _masked_softmax(x, is_open)
    powers = function(decay, x - largest(x, [axis]))
    summed = maximum(total(powers, [axis]), 1)
    return apply(WideMul(), powers, 1 / summed) if many else powers / summed


def _masked_softmax(x: Value, is_open: Array) -> Value:
    """Softmax over the last axis, in which positions that are not open cost nothing."""
    places = np.flatnonzero(is_open)
    scores, row_of = attention.only_at(x, places, x), places // x.shape[-1]
    powers = function(decay, scores - take(attention.largest_by_row(scores, row_of), row_of, 0))
    summed = maximum(total(attention.among_zeros(powers, is_open), [-1]), 1)
    shares = apply(WideMul(), powers, take(reshape(1 / summed, [-1]), row_of, 0))
    return attention.among_zeros(rounded(shares), is_open)


def log_softmax(x: Value, axis: int) -> Value:
    """The logarithm of `softmax`."""
    shifted = x - largest(x, [axis])
    return shifted - _log_total(shifted, [axis])


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    """log Σ exp(x) over `axes`, which keep length 1."""
    top = largest(x, axes)
    return top + _log_total(x - top, axes)


def _log_total(shifted: Value, axes: Sequence[int]) -> Value:
    summed = total(function(decay, shifted), axes)
    count = shifted.size // summed.size
    return function(lambda s: np.log(np.clip(s, 1, count)), summed)
