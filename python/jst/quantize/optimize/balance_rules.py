"""How each kind of primitive takes its operands' factors, and which factors its result gets."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jst.int64 import ops
from jst.int64.movement import Concat, Movement
from jst.quantize.optimize.columns import ONE, Columns, factors_for
from jst.quantize.optimize.factors import (
    Held,
    amplified,
    by_group,
    compacted,
    groups_of,
    largest_along,
    with_rank,
)
from jst.quantize.optimize.rewrite import per_filter
from jst.quantize.real import Value, lift
from jst.tensors import Array, Reals

_TABLE_SPREAD = 2.0**7  # columns that differ by more than this get tables of their own
_UNSEEN = 8  # a sum may be as large as its largest term can be, divided by this


def aligned(value: Value, operands: Sequence[Held]) -> Held:
    """A sum, a maximum or a concatenation: the operands meet at the factors of the result."""
    own = [x.sizes if x.value.constant is None else np.abs(x.value.constant) for x in operands]
    if not isinstance(value.op, Concat):
        sizes = compacted(with_rank(np.maximum(own[0], own[1]), value.rank))
        factors = factors_for(sizes)
        return Held(_like(value, *(x.at(factors) for x in operands)), factors, sizes)
    axis, shapes = value.op.axis, [x.shape for x in value.operands]
    sizes = compacted(np.concatenate(list(map(np.broadcast_to, own, shapes)), axis))
    factors = factors_for(sizes)
    ends = np.cumsum([shape[axis] for shape in shapes])[:-1]
    parts = np.split(np.broadcast_to(factors, value.shape), ends, axis)
    joined = (x.at(compacted(part)) for x, part in zip(operands, parts, strict=True))
    return Held(_like(value, *joined), factors, sizes)


def centred(x: Held, seen: Columns) -> Held:
    """Raw columns after a shift. Those that lost a large mean are now smaller than they were."""
    if not x.value.rank or not x.value.size:
        return x
    columns = seen.along(-1)
    sizes = np.where(columns.high > columns.low, np.minimum(columns.sizes(), x.sizes), x.sizes)
    factors = x.factors * factors_for(sizes * x.factors)
    return Held(x.at(factors), factors, sizes)


def has_free_weights(value: Value) -> bool:
    """Whether a contraction is of a computed value with constant weights that may take factors."""
    a, b, _ = value.operands
    if b.tied:
        return False
    return b.constant is not None or (a.constant is not None and isinstance(value.op, ops.MatMul))


def weighted(value: Value, operands: Sequence[Held], seen: Columns, raw: Columns | None) -> Held:
    """A contraction: its weights take the operand's factors out, and put the result's in."""
    a, b, bias = operands
    on_right = b.value.constant is not None
    x, weights = (a, _constant(b)) if on_right else (b, _constant(a))
    shift, is_conv = _constant(bias), isinstance(value.op, ops.Conv)
    axis = 1 if is_conv else -1 if on_right else -2
    rows = with_rank(x.factors, x.value.rank)
    if not is_conv and rows.size > 1 and rows.shape[axis] == 1:
        # Each sum lies within one column, as in a mean over a channel.
        result = _like(value, a.value, b.value, lift(shift * rows))
        return Held(result, rows, (seen.peaks * rows).max() / rows)
    if raw is not None and axis == -1 and (centres := raw.along(-1).centres()).any():
        # The rounding of a weight would otherwise be multiplied by the column's large mean.
        moved = Held(x.value - centres * x.factors, x.factors, x.sizes)
        x = centred(moved, Columns(raw.low - centres, raw.high - centres, raw.nonzero))
        shift = shift + centres @ weights
    x = x.only_along(axis)

    def per_weight(columns: Reals) -> Reals:
        columns = largest_along(columns, axis, x.value.rank)
        if is_conv:
            return per_filter(np.broadcast_to(columns.ravel(), x.value.shape[1]), weights.shape)
        return columns.reshape((-1, 1) if on_right else (1, -1))

    terms = np.abs(weights, dtype=np.float64)
    terms *= per_weight(x.sizes)
    if is_conv:
        possible = largest_along(terms, 0, terms.ndim).swapaxes(0, 1)
    else:
        possible = largest_along(terms, axis, value.rank)
    sizes = np.maximum(largest_along(seen.peaks, axis, value.rank), possible / _UNSEEN)
    factors = factors_for(sizes)
    if (factors == 1).all() and (x.factors == 1).all():
        new = b.value if on_right else a.value
    elif is_conv:
        new = lift(weights / per_weight(x.factors) * with_rank(factors, value.rank).swapaxes(0, 1))
    else:
        np.divide(weights, per_weight(x.factors), out=terms)
        new = lift(np.multiply(terms, factors.reshape(factors.shape[-2:]), out=terms))
    pair = (x.value, new) if on_right else (new, x.value)
    shift = shift if (factors == 1).all() else shift * (factors.ravel() if is_conv else factors)
    return Held(_like(value, *pair, lift(shift)), factors, sizes)


def multiplied(value: Value, operands: Sequence[Held], seen: Columns) -> Held:
    """A product or a quotient. Unlike constants set new factors, and otherwise factors multiply."""
    a, b = operands
    is_product = isinstance(value.op, ops.Mul)
    for x, other in ((a, b), (b, a)):
        if is_product and other.value.constant is not None:
            magnitudes = compacted(np.abs(other.value.constant))
            sizes = with_rank(x.sizes * magnitudes, value.rank)
            if magnitudes.size == 1:
                return Held(_like(value, a.value, b.value), x.factors, sizes)
            factors = factors_for(sizes)
            weights = replace(other, factors=x.factors).at(factors)
            return Held(_like(value, x.value, weights), factors, sizes)
    factors = a.factors * b.factors if is_product else a.factors / b.factors
    top = (seen.peaks * factors).max(initial=0)
    return Held(_like(value, a.value, b.value), factors, top / factors)


def passed_on(value: Value, x: Held) -> Held:
    """A step that commutes with positive factors."""
    if isinstance(value.op, ops.MaxPool):
        x = x.only_along(0, 1)
        sizes = with_rank(x.sizes, value.rank).max(tuple(range(2, value.rank)), keepdims=True)
        return Held(_like(value, x.value), x.factors, sizes)

    def moved(array: Reals) -> Reals:
        if not isinstance(value.op, Movement):
            return array
        if array.size == 1 or not value.size:
            return np.asarray(array.max())
        return compacted(value.op.evaluate(np.broadcast_to(array, x.value.shape)))

    return Held(_like(value, x.value), moved(x.factors), moved(x.sizes))


def tabulated(value: Value, x: Held, seen: Columns) -> Held:
    """A function, with one table for each group of like columns."""
    groups = groups_of(x.factors, _TABLE_SPREAD)
    peaks, groups = np.broadcast_arrays(seen.peaks, groups)
    tops = np.zeros(groups.max(initial=0) + 1)
    np.maximum.at(tops, groups, peaks)
    sizes, groups = compacted(tops[groups]), compacted(groups)
    factors = factors_for(sizes)

    def compute(part: Value, pick: Callable[[Array], Array]) -> Value:
        plain = Held(part, compacted(pick(x.factors)), ONE).plain()
        result = replace(value, shape=part.shape, operands=(plain,))
        return result if (factors == 1).all() else amplified(result, pick(factors))

    return Held(by_group(x.value, groups, compute), factors, sizes)


def looked_up(value: Value, operands: Sequence[Held]) -> Held:
    """Rows of a constant table, whose columns take factors as weights do, unless it is tied."""
    index, table = operands
    sizes = np.maximum(_constant(table).max(axis=0), -_constant(table).min(axis=0))
    factors = ONE if table.value.tied else factors_for(sizes)
    return Held(_like(value, index.value, table.at(factors)), factors, sizes)


def _like(value: Value, *operands: Value) -> Value:
    return replace(value, operands=operands)


def _constant(x: Held) -> Array:
    assert x.value.constant is not None
    return x.value.constant
