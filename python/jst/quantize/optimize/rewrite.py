"""Rewrites of the real graph that keep its meaning and make the circuit cheaper.

Each rule states its equation, matches its left side as `Value(op, operands)`, and changes that
value in place, so that what reads it is unaffected. It returns whether it did.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import ndarray

from jst.int64.movement import Reshape, Transpose
from jst.int64.narrow import are_tied, can_be_tied
from jst.int64.ops import Add, Conv, Lookup, MatMul, MaxPool, Mul, Relu
from jst.quantize import real
from jst.quantize.algebra import reshape
from jst.quantize.real import Function, Quotient, Readers, RealGraph, Round, Value, apply, lift
from jst.tensors import Array, Shape

Rule = Callable[[Value, Readers], bool]

_SCORES_WORTH_A_DIVISION = 4


def simplify(graph: RealGraph, *, calibrated: bool = False) -> None:
    """Apply the rules to each value, operands first. Some need a scale for each tensor."""
    for value in graph.values():
        if isinstance(value.op, Add | Mul) and value.operands[0].constant is not None:
            value.operands = value.operands[::-1]  # The patterns have constants on the right.
    first: list[Rule] = [_tie_weights, _gather_norm] if calibrated else []
    second: list[Rule] = [_absorb_operand, _hoist_factor, _join_factors, _divide_last]
    always: list[Rule] = [
        _absorb_dequantized,
        _fold_bias,
        _fold_factor,
        _merge_factors,
        _pool_first,
    ]
    for rules in (first, [*second, *always] if calibrated else always):
        readers = graph.readers()
        for value in graph.values():
            while any(rule(value, readers) for rule in rules):
                pass


def _fold_bias(value: Value, readers: Readers) -> bool:
    """(x @ w + b) + c = x @ w + (b + c)."""
    match value:
        case Value(
            Add(), (Value(Conv() | MatMul(), (x, w, b)) as inner, Value(constant=ndarray() as c))
        ):
            addend = _along(c, 1, value) if isinstance(inner.op, Conv) else c
            if addend is not None and _only_feeds(inner, value, readers):
                return _become(value, inner, x, w, b + addend)
    return False


def _fold_factor(value: Value, readers: Readers) -> bool:
    """(x @ w + b) × c = x @ (w × c) + b × c, for one c per output channel."""
    match value:
        case Value(Mul(), (Value(op, (x, _, b)) as inner, Value(constant=ndarray() as c))):
            w, is_conv = _real_weights(inner), isinstance(op, Conv)
            factor = _along(c, 1 if is_conv else value.rank - 1, value)
            if w is not None and factor is not None and _only_feeds(inner, value, readers):
                spread = factor.reshape(-1, *[1] * (w.ndim - 1)) if is_conv else factor
                return _become(value, inner, x, _times(w, spread), b * factor)
    return False


def _merge_factors(value: Value, readers: Readers) -> bool:
    """(x × b) × c = x × (b × c), for real b and c."""
    match value:
        case Value(Mul(), (Value(Mul(), (x, Value(constant=ndarray() as b))) as inner, c)):
            if c.constant is not None and not value.integer and len(readers[inner]) == 1:
                return _become(value, value, x, c.constant.astype(np.float64) * b)
    return False


def _hoist_factor(value: Value, readers: Readers) -> bool:
    """move(x @ w + b) × c = move(x @ (w × c) + b × c), as for the queries of attention."""
    if (found := _scalar_factor(value)) is None:
        return False
    path, factor = [found[0]], found[1]
    while isinstance(path[-1].op, Reshape | Transpose):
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


def _join_factors(value: Value, readers: Readers) -> bool:
    """(a × c) @ (b × d) = (a × cd) @ b, if cd is a power of two in float32 and so costs nothing."""
    match value:
        case Value(MatMul(), (left, right, bias)) if len(readers[left]) == 1:
            (a, c), (b, d) = (_scalar_factor(x) or (x, 0.0) for x in (left, right))
            if c * d > 0 and math.isclose(
                c * d, power := 2.0 ** round(math.log2(c * d)), rel_tol=2**-22
            ):
                left.source = ""
                readers[b].append(value)
                return _become(left, left, a, np.array(power)) and _become(
                    value, value, left, b, bias
                )
    return False


def _divide_last(value: Value, readers: Readers) -> bool:
    """(p × 1/s) @ v = (p @ v) / s, for one s in each row of p, if that leaves far fewer to round.

    This is attention on a long text: its shares then need no product and no rounding.
    """
    match value:
        case Value(
            MatMul(), (Value(real.WideMul(), (p, Value(Quotient(), (one, s)))) as shares, v, bias)
        ):
            plain = _is_all(one, 1) and _is_all(bias, 0) and s.shape == (*p.shape[:-1], 1)
            worthwhile = shares.size >= _SCORES_WORTH_A_DIVISION * value.size
            if plain and worthwhile and len(readers[shares]) == 1:
                weighted = apply(MatMul(), p, v, bias)
                weighted.layer, readers[weighted] = value.layer, [value]
                value.op, value.operands = Quotient(), (weighted, s)
                return True
    return False


def _pool_first(value: Value, readers: Readers) -> bool:
    """pool(relu(x)) = relu(pool(x)), which leaves fewer elements to round.

    Overlapping windows stay last: they compare so often that narrow operands matter more.
    """
    match value:
        case Value(MaxPool(window) as op, (Value(Relu(), (x,)) as inner,)):
            apart = all(a <= b for a, b in zip(window.spans, window.strides, strict=True))
            if apart and len(readers[inner]) == 1:
                pooled = apply(op, x)
                pooled.layer, pooled.source = value.layer, value.source
                return _become(value, inner, pooled)
    return False


def _absorb_operand(value: Value, readers: Readers, *, freely: bool = True) -> bool:
    """(x × c) @ w = x @ (c × w) and (x + c) @ w = x @ w + c @ w, so x needs no new rounding."""
    if (weights := _real_weights(value)) is None:
        return False
    operand, _, bias = value.operands
    match step := operand.operands[0] if isinstance(operand.op, Reshape) else operand:
        case Value(Mul() | Add(), (x, Value(constant=ndarray() as c)), integer=False):
            alone = len(readers[step]) == len(readers[operand]) == 1
        case _:
            return False
    if x.shape != step.shape or not (x.integer or (freely and (alone or _is_rounded(x)))):
        return False
    is_conv, adds = isinstance(value.op, Conv), isinstance(step.op, Add)
    spread = np.broadcast_to(c, x.shape).reshape(operand.shape)
    by_channel = _along(spread, 1 if is_conv else operand.rank - 1, operand)
    if by_channel is None or (adds and isinstance(value.op, Conv) and any(value.op.window.pads)):
        return False
    spread = per_filter(by_channel, weights.shape) if is_conv else by_channel[:, None]
    moved = reshape(x, operand.shape)
    if moved is not x:
        moved.layer, readers[moved] = operand.layer, [value]
    if not alone:
        readers[x].append(value)
    if not adds:
        return _become(value, value, moved, _times(weights, spread), bias)
    terms = weights * spread
    shift = terms.reshape(len(terms), -1).sum(1) if is_conv else terms.sum(-2, keepdims=True)
    return _become(value, value, moved, weights, bias + shift)


def _absorb_dequantized(value: Value, readers: Readers) -> bool:
    """The same for an x of integers alone. With one scale, other weights may come out tiny."""
    return _absorb_operand(value, readers, freely=False)


def _gather_norm(value: Value, readers: Readers) -> bool:
    """x × f(mean(x²)) and x / f(mean(x²)), over the last axis, are an RMSNorm: round it once."""
    match value:
        case Value(Mul() | Quotient() as op, (x, factor), integer=False):
            x, factor = (factor, x) if isinstance(op, Mul) and x.size < factor.size else (x, factor)
            if x.shape == value.shape and (mean := _mean_square_behind(factor, x)):
                rows, factor = real.rounded(x), factor if isinstance(op, Mul) else 1 / factor
                product = rows * factor
                for new in (rows, factor, product):
                    new.layer = new.layer or value.layer
                mean.op, mean.operands = real.MeanSquare(), (rows,)
                value.op, value.operands = Round(), (product,)
                return True
    return False


def _mean_square_behind(factor: Value, x: Value) -> Value | None:
    """The mean of x², if the factor is an elementwise function of it."""
    while factor.shape == (*x.shape[:-1], 1) != x.shape and not x.integer:
        computed = [each for each in factor.operands if each.constant is None]
        if len(computed) != 1 or not isinstance(factor.op, Add | Mul | Quotient | Function):
            break
        match factor.op, _unshaped(computed[0]):
            case Mul(), Value(MatMul(), (terms, ones, bias)) if ones.shape == (x.shape[-1], 1):
                square = _unshaped(terms)
                is_sum = _is_all(ones, 1) and _is_all(bias, 0) and isinstance(square.op, Mul)
                if (
                    is_sum
                    and square.operands == (x, x)
                    and _is_all(factor.operands[1], 1 / ones.size)
                ):
                    return factor
        (factor,) = computed
    return None


def _tie_weights(value: Value, readers: Readers) -> bool:
    """x @ tableᵀ, for an embedding table, is stored once. So nothing is folded into either."""
    weights = _real_weights(value) if isinstance(value.op, MatMul) else None
    if weights is not None and can_be_tied(weights.shape):
        for table in (x for x in readers if x.shape == weights.shape[::-1] and not x.integer):
            looked_up = all(x and isinstance(x.op, Lookup) for x in readers[table])
            if (rows := table.constant) is not None and looked_up and are_tied(rows, weights):
                x, old, bias = value.operands
                table.tied = table
                return _become(value, value, x, replace(old, constant=rows.T, tied=table), bias)
    return False


def _become(value: Value, like: Value, *operands: Value | Array) -> bool:
    value.op, value.layer, value.operands = like.op, like.layer, tuple(map(lift, operands))
    return True


def _only_feeds(inner: Value, value: Value, readers: Readers) -> bool:
    return inner.shape == value.shape and len(readers[inner]) == 1


def _real_weights(value: Value) -> Array | None:
    """A contraction's constant weights, unless they are tied, or an exact sum or selection."""
    match value:
        case Value(Conv() | MatMul(), (_, Value(constant=ndarray() as w, tied=None), _)):
            return w if w.dtype.kind == "f" else None
    return None


def _scalar_factor(value: Value) -> tuple[Value, float] | None:
    """x and c, if the value is x × c for one real number c."""
    match value:
        case Value(Mul(), (Value(integer=False) as x, Value(constant=ndarray(size=1) as c))):
            return (x, float(c.item())) if x.shape == value.shape else None
    return None


def _is_rounded(x: Value) -> bool:
    """Whether x is a rounded value times constants, so that any reader may start from that."""
    match x:
        case Value(Reshape(), (inner,)) | Value(Mul(), (inner, Value(constant=ndarray()))):
            return _is_rounded(inner)
    return isinstance(x.op, Round)


def _is_all(value: Value, number: float) -> bool:
    return value.constant is not None and bool((value.constant == number).all())


def _unshaped(value: Value) -> Value:
    return _unshaped(value.operands[0]) if isinstance(value.op, Reshape) else value


def _along(constant: Array, axis: int, value: Value) -> Array | None:
    """The constant as one number for each entry of `axis`, if it varies along no other."""
    full = constant.reshape((1,) * (value.rank - constant.ndim) + constant.shape)
    first = full[tuple(slice(None if i == axis else 1) for i in range(value.rank))]
    return np.broadcast_to(first.ravel(), value.shape[axis]) if (full == first).all() else None


def _times(weights: Array, factors: Array | float) -> Array:
    """The product, in the type that the weights have."""
    return np.asarray((weights * np.asarray(factors)).astype(weights.dtype, copy=False))


def per_filter(channels: Array, weights: Shape) -> Array:
    """A number for each input channel, laid out to broadcast over a convolution's weights."""
    filters, depth, *kernel = weights
    groups = channels.reshape(-1, depth, *[1] * len(kernel))
    return np.repeat(groups, filters // len(groups), axis=0)
