"""Rewrites of the real graph that keep its meaning and make the circuit cheaper.

Each changes a value in place, so that what reads it is unaffected.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jst.int64 import movement, ops
from jst.int64.narrow import are_tied
from jst.quantize.algebra import reshape
from jst.quantize.optimize.norms import gather_norms
from jst.quantize.real import Quotient, Readers, RealGraph, Round, Value, WideMul, apply, lift
from jst.tensors import Array, Shape

_SCORES_WORTH_A_DIVISION = 4


def simplify(graph: RealGraph, *, calibrated: bool = False) -> None:
    """Merge each value with an operand that only it reads, wherever a rule allows."""
    if calibrated:
        _tie_weights(graph)
        gather_norms(graph)
    readers = graph.readers()
    for value in graph.values():
        while _absorb_operand(value, readers, freely=calibrated):
            pass
        if calibrated and not _hoist_factor(value, readers):
            _join_factors(value, readers)
        if calibrated:
            _divide_last(value, readers)
        computed = [operand for operand in value.operands if operand.constant is None]
        if len(computed) == 1 and len(readers[computed[0]]) == 1:
            any(rule(value, computed[0]) for rule in _RULES)


def _tie_weights(graph: RealGraph) -> None:
    """Mark weights that are an embedding table's transpose. Nothing is folded into either."""
    values, readers = graph.values(), graph.readers()
    tables = [
        (x, x.constant)
        for x in values
        if x.constant is not None and not x.integer
        if all(reader and isinstance(reader.op, ops.Lookup) for reader in readers[x])
    ]
    for value in values:
        weights = _real_weights(value) if isinstance(value.op, ops.MatMul) else None
        for table, rows in tables:
            if weights is not None and are_tied(rows, weights):
                x, old, bias = value.operands
                table.tied = table
                value.operands = x, replace(old, constant=rows.T, tied=table), bias


def _constant_operand(value: Value, op: type) -> Array | None:
    if not isinstance(value.op, op):
        return None
    return next((x.constant for x in value.operands if x.constant is not None), None)


def _real_weights(value: Value) -> Array | None:
    """A contraction's constant weights, unless they are tied, or an exact sum or selection."""
    if not isinstance(value.op, ops.Conv | ops.MatMul) or value.operands[1].tied:
        return None
    weights = value.operands[1].constant
    return weights if weights is not None and weights.dtype.kind == "f" else None


def _along(constant: Array, axis: int, value: Value) -> Array | None:
    """The constant as one number for each entry of `axis`, if it varies along no other."""
    full = constant.reshape((1,) * (value.rank - constant.ndim) + constant.shape)
    first = full[tuple(slice(None if i == axis else 1) for i in range(value.rank))]
    return np.broadcast_to(first.ravel(), value.shape[axis]) if (full == first).all() else None


def _times(weights: Array, factors: Array | float) -> Array:
    """The product, in the type that the weights have."""
    return np.asarray((weights * np.asarray(factors)).astype(weights.dtype, copy=False))


def _become(value: Value, inner: Value, *operands: Value | Array) -> bool:
    value.op, value.layer = inner.op, inner.layer
    value.operands = tuple(lift(operand) for operand in operands)
    return True


def _fold_bias(value: Value, inner: Value) -> bool:
    """(x @ w + b) + c = x @ w + (b + c)."""
    addend = _constant_operand(value, ops.Add)
    if addend is None or value.shape != inner.shape:
        return False
    if isinstance(inner.op, ops.Conv):
        addend = _along(addend, 1, value)
    if addend is None or not isinstance(inner.op, ops.Conv | ops.MatMul):
        return False
    x, w, bias = inner.operands
    return _become(value, inner, x, w, bias + addend)


def _fold_factor(value: Value, inner: Value) -> bool:
    """(x @ w + b) × c = x @ (w × c) + b × c, for one c per output channel."""
    factor, weights = _constant_operand(value, ops.Mul), _real_weights(inner)
    if factor is None or weights is None or value.shape != inner.shape:
        return False
    is_conv = isinstance(inner.op, ops.Conv)
    factor = _along(factor, 1 if is_conv else value.rank - 1, value)
    if factor is None:
        return False
    spread = factor.reshape(-1, *[1] * (weights.ndim - 1)) if is_conv else factor
    x, _, bias = inner.operands
    return _become(value, inner, x, _times(weights, spread), bias * factor)


def _merge_factors(value: Value, inner: Value) -> bool:
    """(x × b) × c = x × (b × c), for real b and c."""
    outer, first = _constant_operand(value, ops.Mul), _constant_operand(inner, ops.Mul)
    if outer is None or first is None or value.integer:
        return False
    x = next(operand for operand in inner.operands if operand.constant is None)
    return _become(value, value, x, outer.astype(np.float64) * first)


def _scalar_factor(value: Value) -> tuple[Value, float] | None:
    """x and c, if the value is x × c for one real number c."""
    factor = _constant_operand(value, ops.Mul)
    if factor is None or factor.size != 1 or value.integer:
        return None
    x = next(operand for operand in value.operands if operand.constant is None)
    return (x, float(factor.item())) if x.shape == value.shape and not x.integer else None


def _hoist_factor(value: Value, readers: Readers) -> bool:
    """move(x @ w + b) × c = move(x @ (w × c) + b × c), as for the queries of attention."""
    if (found := _scalar_factor(value)) is None:
        return False
    path, factor = [found[0]], found[1]
    while isinstance(path[-1].op, movement.Reshape | movement.Transpose):
        path.append(path[-1].operands[0])
    *moves, product = path
    weights = _real_weights(product)
    if not moves or weights is None or any(len(readers[step]) != 1 for step in path):
        return False
    x, _, bias = product.operands
    _become(product, product, x, _times(weights, factor), bias * factor)
    for step in path:
        step.source = ""
    return _become(value, moves[0], *moves[0].operands)


def _join_factors(value: Value, readers: Readers) -> None:
    """(a × c) @ (b × d) = (a × cd) @ b, if cd is a power of two in float32 and so costs nothing."""
    if not isinstance(value.op, ops.MatMul):
        return
    left, right, bias = value.operands
    first, second = _scalar_factor(left), _scalar_factor(right)
    if first and second and len(readers[left]) == 1 and (product := first[1] * second[1]) > 0:
        power = 2.0 ** round(math.log2(product))
        if math.isclose(product, power, rel_tol=2**-22):
            left.source = ""
            _become(left, left, first[0], np.array(power))
            _become(value, value, left, second[0], bias)
            readers[second[0]].append(value)


def _divide_last(value: Value, readers: Readers) -> None:
    """(p × 1/s) @ v = (p @ v) / s, for one s in each row of p, if that leaves far fewer to round.

    This is attention on a long text: its shares then need no product and no rounding.
    """
    if not isinstance(value.op, ops.MatMul):
        return
    shares, values, bias = value.operands
    if not isinstance(shares.op, WideMul) or len(readers[shares]) > 1:
        return
    powers, inverse = shares.operands
    by_row = isinstance(inverse.op, Quotient) and inverse.shape == (*powers.shape[:-1], 1)
    unbiased = bias.constant is not None and not bias.constant.any()
    if by_row and unbiased and shares.size >= _SCORES_WORTH_A_DIVISION * value.size:
        one, summed = inverse.operands
        if one.constant is not None and (one.constant == 1).all():
            weighted = apply(value.op, powers, values, bias)
            weighted.layer, readers[weighted] = value.layer, [value]
            value.op, value.operands = Quotient(), (weighted, summed)


def _pool_first(value: Value, inner: Value) -> bool:
    """Pooling commutes with Relu and with rounding, and leaves them fewer elements.

    Overlapping windows stay last: they compare so often that narrow operands matter more.
    """
    if not isinstance(value.op, ops.MaxPool) or not isinstance(inner.op, ops.Relu):
        return False
    window = value.op.window
    if any(span > stride for span, stride in zip(window.spans, window.strides, strict=True)):
        return False
    pooled = apply(value.op, inner.operands[0])
    pooled.layer, pooled.source = value.layer, value.source
    return _become(value, inner, pooled)


def _absorb_operand(value: Value, readers: Readers, *, freely: bool) -> bool:
    """(x × c) @ w = x @ (c × w) and (x + c) @ w = x @ w + c @ w, so that x needs no new rounding.

    Unless `freely`, only dequantized integers are taken in: weights may come out tiny.
    """
    weights = _real_weights(value)
    if weights is None:
        return False
    operand, _, bias = value.operands
    step = operand.operands[0] if isinstance(operand.op, movement.Reshape) else operand
    factor, addend = _constant_operand(step, ops.Mul), _constant_operand(step, ops.Add)
    constant = addend if factor is None else factor
    if constant is None or step.integer:
        return False
    x = next(each for each in step.operands if each.constant is None)
    alone = len(readers[step]) == len(readers[operand]) == 1
    if x.shape != step.shape or not (x.integer or (freely and (alone or _is_rounded(x)))):
        return False
    spread = _per_weight(np.broadcast_to(constant, x.shape).reshape(operand.shape), value)
    if spread is None:
        return False
    moved = reshape(x, operand.shape)
    if moved is not x:
        moved.layer, readers[moved] = operand.layer, [value]
    if not alone:
        readers[x].append(value)
    if factor is not None:
        return _become(value, value, moved, _times(weights, spread), bias)
    if not isinstance(value.op, ops.Conv):
        return _become(
            value, value, moved, weights, bias + (weights * spread).sum(-2, keepdims=True)
        )
    shift = (weights * spread).reshape(len(weights), -1).sum(1)
    return not any(value.op.window.pads) and _become(value, value, moved, weights, bias + shift)


def _is_rounded(x: Value) -> bool:
    """Whether x is a rounded value times constants, so that any reader may start from that."""
    while isinstance(x.op, movement.Reshape) or _constant_operand(x, ops.Mul) is not None:
        x = next(operand for operand in x.operands if operand.constant is None)
    return isinstance(x.op, Round)


def _per_weight(constant: Array, contraction: Value) -> Array | None:
    """For each weight, the element of `constant` that it meets, if that is always the same."""
    operand, weights, _ = contraction.operands
    if isinstance(contraction.op, ops.Conv):
        channels = _along(constant, 1, operand)
        return None if channels is None else per_filter(channels, weights.shape)
    features = _along(constant, operand.rank - 1, operand)
    return None if features is None else features[:, None]


def per_filter(channels: Array, weights: Shape) -> Array:
    """A number for each input channel, laid out to broadcast over a convolution's weights."""
    filters, depth, *kernel = weights
    groups = channels.reshape(-1, depth, *[1] * len(kernel))
    return np.repeat(groups, filters // len(groups), axis=0)


_RULES: tuple[Callable[[Value, Value], bool], ...] = (
    _fold_bias,
    _fold_factor,
    _merge_factors,
    _pool_first,
)
