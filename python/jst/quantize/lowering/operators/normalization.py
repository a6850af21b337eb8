"""Normalization.

Each root is taken once for a whole row, after the reduction.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from jst.quantize import real
from jst.quantize.algebra import conv, function, reshape, step
from jst.quantize.lowering.compare import absolute
from jst.quantize.lowering.layout import along, axis_of, mean, total
from jst.quantize.lowering.registry import lowers
from jst.quantize.real import UnsupportedError, Value
from jst.tensors import Reals
from jst_ops.window import Window


@lowers("BatchNormalization")
def _batch(
    x: Value,
    scale: Value,
    bias: Value,
    centre: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    if not training_mode:
        gain = scale * _inverse_root(variance, epsilon)
        return [_per_channel(x, gain, bias - centre * gain)]
    standard, *moments = _standardize(x, [0, *range(2, x.rank)], epsilon)
    running = (
        old * momentum + reshape(new, old.shape) * (1 - momentum)
        for old, new in zip((centre, variance), moments, strict=True)
    )
    return [_per_channel(standard, scale, bias), *running]


@lowers("LayerNormalization", ignores=["stash_type"])
def _layer(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> tuple[Value, Value, Value]:
    first = axis_of(axis, x.rank)
    standard, inverse = _standard_rows(x, first, epsilon)
    y = standard * scale if bias is None else standard * scale + bias
    centre = mean(x, range(first, x.rank))
    return y, centre, reshape(inverse, centre.shape)


@lowers("RMSNormalization", ignores=["stash_type"])
def _root_mean_square(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    table = real.rounded(_as_rows(x, axis_of(axis, x.rank)))
    return _scaled_rows(table, _inverse_root(real.mean_square(table), epsilon), x) * scale


@lowers("InstanceNormalization")
def _instance(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _per_channel(_standard_rows(x, 2, epsilon)[0], scale, bias)


@lowers("GroupNormalization", ignores=["stash_type"])
def _group(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Value:
    standard, _ = _standard_rows(reshape(x, (x.shape[0], num_groups, -1)), 2, epsilon)
    # Before opset 21 the scale and bias are per group, and from then on per channel.
    channels = reshape(standard, (x.shape[0], scale.size, -1))
    return reshape(_per_channel(channels, scale, bias), x.shape)


@lowers("LpNormalization")
def _lp(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    return unit_length(x, axis, p)


@lowers("LRN")
def _local_response(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    window = Window((size, 1), (1, 1), ((size - 1) // 2, 0, size // 2, 0), (1, 1))
    squares = reshape(x * x, (x.shape[0], 1, x.shape[1], -1))
    sums = conv(squares, np.ones((1, 1, size, 1), np.int64), np.zeros(1, np.int64), window)
    return x * reshape(function(lambda s: (bias + alpha / size * s) ** -beta, sums), x.shape)


def _standard_rows(x: Value, first: int, epsilon: float) -> tuple[Value, Value]:
    """x with mean 0 and variance 1 over the axes from `first` on, and each row's factor."""
    table = real.centred(_as_rows(x, first))
    inverse = _inverse_root(real.mean_square(table), epsilon)
    return _scaled_rows(table, inverse, x), inverse


def _as_rows(x: Value, first: int) -> Value:
    return reshape(x, (*x.shape[:first], -1))


def _scaled_rows(table: Value, factors: Value, like: Value) -> Value:
    """Rounded before the gain, which then costs nothing: it folds into weights, or joins a sum."""
    return reshape(real.rounded(table * factors), like.shape)


def _standardize(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """x with mean 0 and variance 1 over `axes`, and the mean and variance that it had."""
    centre = mean(x, axes)
    centred = x - centre
    variance = mean(centred * centred, axes)
    return centred * _inverse_root(variance, epsilon), centre, variance


def _inverse_root(variance: Value, epsilon: float) -> Value:
    """The two steps become one table, unless rows differ too much in size for that."""
    return 1 / function(_root_of(epsilon), variance)


@cache
def _root_of(epsilon: float) -> Callable[[Reals], Reals]:
    """One function for each epsilon, so that layers can share a table."""
    return lambda v: np.sqrt(np.maximum(v, 0) + epsilon)


def _per_channel(x: Value, gain: Value, offset: Value) -> Value:
    axis = min(1, x.rank - 1)
    return x * along(gain, axis, x.rank) + along(offset, axis, x.rank)


def unit_length(x: Value, axis: int, p: int) -> Value:
    """x divided by its 1-norm or 2-norm along the axis. A row of zeros stays as it is."""
    if p not in (1, 2):
        raise UnsupportedError(f"p is {p}, and not 1 or 2")
    summed = total(absolute(x) if p == 1 else x * x, [axis])
    norm = summed if p == 1 else function(np.sqrt, summed)
    return x / (norm + step(-summed))
