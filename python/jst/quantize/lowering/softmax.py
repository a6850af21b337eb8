"""Softmax and its kin. Subtracting a row's maximum keeps each exponential at most 1.

Attention is kept cheap in two ways: its scores are rounded once, and positions that a constant
mask closes are left out. A ranking is taken before the steps that squash, where it is exact.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jst.int64 import ops
from jst.int64.movement import Movement
from jst.quantize.algebra import concat, function, maximum, reshape, take
from jst.quantize.lowering.layout import largest, total
from jst.quantize.real import Function, Quotient, Require, Value, apply
from jst.quantize.rows import Round, WideMul, decay, rounded
from jst.tensors import Array, Ints, Reals

_MANY = 8
"""With so many rows of this length, it pays to divide once for each row."""

_DEPTH = 8
"""How many steps before a Softmax are looked at."""
VANISHES = 128
"""So far below its row's maximum, a score's share is 0 in float32."""
_ELEMENTWISE = ops.Add | ops.Mul | Require | Round
_RISING = (decay, np.exp, np.log, np.sqrt, special.expit)


def softmax(x: Value, axis: int) -> Value:
    """exp(x), divided by its sum along the axis. Stating that the sum is 1 or more proves it."""
    count = x.shape[axis]
    many = x.constant is None and count >= _MANY and x.size >= _MANY * count
    if many:
        x = with_rounded_scores(x)
        is_open = open_positions(x)
        if axis % x.rank == x.rank - 1 >= 2 and not is_open.all():
            return _masked_softmax(x, is_open)
    powers = function(decay, x - largest(x, [axis]))
    summed = maximum(total(powers, [axis]), 1)
    return apply(WideMul(), powers, 1 / summed) if many else powers / summed


def _masked_softmax(x: Value, is_open: Array) -> Value:
    """Softmax over the last axis, in which positions that are not open cost nothing."""
    places = np.flatnonzero(is_open)
    scores, row_of = only_at(x, places, x), places // x.shape[-1]
    powers = function(decay, scores - take(largest_by_row(scores, row_of), row_of, 0))
    summed = maximum(total(among_zeros(powers, is_open), [-1]), 1)
    shares = apply(WideMul(), powers, take(reshape(1 / summed, [-1]), row_of, 0))
    return among_zeros(rounded(shares), is_open)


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


def with_rounded_scores(x: Value, depth: int = _DEPTH) -> Value:
    """x with its products of queries and keys rounded, before a mask can widen their range."""
    if _is_scores(x):
        return rounded(x)
    if not depth or x.op is None or not isinstance(x.op, _ELEMENTWISE) or isinstance(x.op, Round):
        return x
    operands = tuple(with_rounded_scores(each, depth - 1) for each in x.operands)
    return x if operands == x.operands else apply(x.op, *operands)


def open_positions(x: Value) -> Array:
    """Where x may count in a Softmax over its last axis. Each row has such a place."""
    with np.errstate(invalid="ignore"):
        low, high = (np.broadcast_to(end, x.shape) for end in _limits(x, _DEPTH))
    return np.asarray(~(high < low.max(-1, keepdims=True) - VANISHES))


def only_at(x: Value, places: Ints, whole: Value, depth: int = _DEPTH) -> Value:
    """x, broadcast to `whole`, at row-major places. Its last steps are taken there alone."""
    if depth and x.op is not None and isinstance(x.op, _ELEMENTWISE) and x.size == whole.size:
        return apply(x.op, *(only_at(each, places, whole, depth - 1) for each in x.operands))
    if x.size == 1:
        return reshape(x, [1])
    own = np.broadcast_to(np.arange(x.size).reshape(x.shape), whole.shape)
    return take(reshape(x, [-1]), own.ravel()[places], 0)


def largest_by_row(x: Value, row_of: Ints) -> Value:
    """The maximum of each run of a vector, given the rising number of each element's run."""
    while (same := row_of[1:] == row_of[:-1]).any():
        heads = np.flatnonzero((np.arange(len(row_of)) - np.searchsorted(row_of, row_of)) % 2 == 0)
        paired = np.append(same, False)[heads]
        left = heads[paired]
        winners = maximum(take(x, left, 0), take(x, left + 1, 0))
        order = np.where(paired, len(row_of) + np.cumsum(paired) - 1, heads)
        x, row_of = take(concat([x, winners], 0), order, 0), row_of[heads]
    return x


def among_zeros(x: Value, is_open: Array) -> Value:
    """A vector's elements at the open places, with 0 at all others."""
    places = np.where(is_open, np.cumsum(is_open).reshape(is_open.shape), 0)
    return take(concat([np.zeros(1, np.int64), x], 0), places, 0)


def _is_scores(x: Value) -> bool:
    while len(computed := [each for each in x.operands if each.constant is None]) == 1:
        scaling = isinstance(x.op, ops.Mul) and min(each.size for each in x.operands) == 1
        if not scaling and not isinstance(x.op, Movement):
            return False
        (x,) = computed
    return isinstance(x.op, ops.MatMul) and len(computed) == 2


def _limits(x: Value, depth: int) -> tuple[Reals, Reals]:
    """Bounds on each element, from constants and required ranges alone. NaN is no bound."""
    if x.constant is not None:
        return x.constant.astype(float), x.constant.astype(float)
    if isinstance(x.op, Require):
        low, high = _limits(x.operands[0], depth)
        return np.fmax(low, x.op.low), np.fmin(high, x.op.high)
    if not depth or not isinstance(x.op, ops.Add | ops.Mul):
        return np.array(-np.inf), np.array(np.inf)
    a, b = (_limits(each, depth - 1) for each in x.operands)
    if isinstance(x.op, ops.Add):
        return a[0] + b[0], a[1] + b[1]
    corners = np.broadcast_arrays(*(np.where((i == 0) | (j == 0), 0, i * j) for i in a for j in b))
    return np.min(corners, 0), np.max(corners, 0)


def before_squashing(x: Value, axis: int) -> tuple[Value, Callable[[Value], Value]]:
    """A value in the same order as x, and the steps that lead from some of its elements to x's."""
    op = x.op
    if op is None or not _keeps_order(x, axis):
        return x, lambda chosen: chosen
    inner, finish = before_squashing(x.operands[0], axis)
    return inner, lambda chosen: apply(op, finish(chosen), *x.operands[1:])


def _keeps_order(x: Value, axis: int) -> bool:
    if isinstance(x.op, Function):
        return x.op.f in _RISING
    if not isinstance(x.op, Quotient | WideMul):
        return False
    dividend, divisor = x.operands
    if isinstance(x.op, WideMul) and isinstance(divisor.op, Quotient):
        _, divisor = divisor.operands  # A Softmax multiplies by 1 / sum.
    shared = dividend.shape == x.shape and divisor.rank == x.rank and divisor.shape[axis] == 1
    floors = divisor.operands if isinstance(divisor.op, ops.Max) else ()
    return shared and any(y.constant is not None and (y.constant > 0).all() for y in floors)
