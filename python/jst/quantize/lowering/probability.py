"""Shared compositions around the exponential. Subtracting the maximum keeps it at most 1."""

from collections.abc import Sequence

import numpy as np

from jst.quantize.algebra import function, maximum
from jst.quantize.lowering.sums import largest, total
from jst.quantize.real import Value
from jst.tensors import Reals


def softmax(x: Value, axis: int) -> Value:
    """exp(x), divided by its sum along the axis. Stating that the sum is 1 or more proves it."""
    powers = function(decay, x - largest(x, [axis]))
    return powers / maximum(total(powers, [axis]), 1)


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


def decay(x: Reals) -> Reals:
    """exp(x) where x ≤ 0. It is flat beyond, so its table saturates on both sides."""
    return np.exp(np.minimum(x, 0))
