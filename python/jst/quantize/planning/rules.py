"""How each real primitive is computed in integers."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from jst.int64 import movement, ops
from jst.int64.graph import Op, Tensor, constant
from jst.int64.interval import INT64, Interval
from jst.quantize import real, rows
from jst.quantize.planning import fixed
from jst.quantize.planning.rows import centre, mean_square, round_once, wide_product
from jst.quantize.planning.scope import Scope
from jst.quantize.planning.tables import tabulate
from jst.quantize.real import Value

Rule = Callable[[Scope, Any], Tensor]

_ONE = Fraction(1)
_VANISHING_DIGITS = 8
_AMPLIFIED = 2**50
_DIVISOR_UNITS = 64  # a divisor nearer to zero than this has too few digits to divide by


def rule_for(op: real.RealOp) -> Rule:
    """The rule that builds a value made by `op`."""
    return _RULES[type(op)]


def _unary(scope: Scope, op: Op) -> Tensor:
    x = scope.fetch(scope.value.operands[0])
    return scope.apply(op, x, scale=x.scale)


def _relu(scope: Scope, op: ops.Relu) -> Tensor:
    (operand,) = scope.value.operands
    x = scope.fetch(operand) if operand.integer else scope.checked(operand)
    return scope.apply(op, x, scale=x.scale)


def _aligned(scope: Scope, op: Op) -> Tensor:
    """Operands meet at the finest of their scales, so nothing computed is rounded."""
    value, precision = scope.value, scope.precision
    computed = {x: scope.fetch(x).scale for x in value.operands if x.constant is None}
    scale = max(computed.values())
    if all(x.integer or held < precision.scale(x) for x, held in computed.items()):
        finest = _ONE if value.integer else precision.scale(value)
        constants = [x.constant for x in value.operands if x.constant is not None]
        scale = max([scale, *(fixed.exact_scale(c, finest, precision.base) for c in constants)])
    if scope.fetch == scope.checked and not value.integer:
        # The last try: an operand this much finer than the result vanishes beside the others.
        scale = min(scale, precision.scale(value) * precision.base**_VANISHING_DIGITS)
    return scope.apply(op, *(scope.at(x, scale) for x in value.operands), scale=scale)


def _amplify(scope: Scope, op: real.Amplify) -> Tensor:
    """The least factor only changes the scale, and the rest are integers."""
    operand, factors = scope.value.operands
    assert factors.constant is not None
    least = Fraction(float(factors.constant.min()))
    x, multipliers = scope.fetch(operand), fixed.scaled(factors.constant, 1 / least, "")
    excess = x.interval.peak * multipliers.interval.peak / _AMPLIFIED
    if excess > 1 and multipliers.interval.peak > 1:
        x = fixed.convert(x, x.scale / fixed.power_of_two(2 * excess))
    return scope.apply(ops.Mul(), x, multipliers, scale=x.scale / least)


def _product(scope: Scope, op: ops.Mul | ops.Conv | ops.MatMul) -> Tensor:
    a, b, *bias = scope.value.operands
    if a.constant is not None:
        right, left = _with_weights(scope, b, a)
    elif b.constant is not None:
        left, right = _with_weights(scope, a, b)
    else:
        left, right = map(scope.fetch if a.integer or b.integer else scope.narrow, (a, b))
    if bias and not scope.value.integer:
        left = _with_room_for(scope, bias[0], left, right.scale)
    scale = left.scale * right.scale
    return scope.apply(op, left, right, *(scope.at(x, scale) for x in bias), scale=scale)


def _with_weights(scope: Scope, x: Value, weights: Value) -> tuple[Tensor, Tensor]:
    assert weights.constant is not None
    value, precision, held = scope.value, scope.precision, scope.fetch(x)
    if value.integer:
        return held, scope.at(weights, _ONE)
    if weights.constant.dtype.kind == "f" and precision.rounds_operand(value, x, held):
        held = scope.narrow(x)
    if weights.tied:
        return held, scope.fetch(weights)
    return held, scope.at(weights, precision.weight_scale(value, weights.constant, x, held))


def _with_room_for(scope: Scope, bias: Value, x: Tensor, other: Fraction) -> Tensor:
    """x at a finer scale if exact operands would leave the product too coarse for its bias."""
    assert bias.constant is not None
    needed = fixed.exact_scale(
        bias.constant, scope.precision.scale(scope.value), scope.precision.base
    )
    scale = max(x.scale, needed / other)
    if x.value is None or scale == x.scale:
        return fixed.convert(x, scale)
    return fixed.scaled(x.value / float(x.scale), scale, x.layer)


def _floor(scope: Scope, op: real.Floor) -> Tensor:
    x = scope.fetch(scope.value.operands[0])
    if x.scale <= 1:
        return fixed.convert(x, _ONE)
    return scope.apply(ops.Rescale(min(int(x.scale), INT64.high)), x, scale=_ONE)


def _is_not_negative(scope: Scope, x: Tensor, label: str = "") -> Tensor:
    """Dividing by more than any |x| leaves −1 for a negative x, and 0 for the rest.

    A circuit narrows the divisor itself. One fitted to x would show the size of hidden weights.
    """
    divisor = 2**62 if x.interval.peak < 2**62 else INT64.high
    sign = scope.apply(ops.Rescale(divisor), x, scale=_ONE)
    sign.source = label
    return scope.apply(ops.Add(), sign, constant(1), scale=_ONE)


def _step(scope: Scope, op: real.Step) -> Tensor:
    return _is_not_negative(scope, scope.fetch(scope.value.operands[0]), op.label)


def _between(scope: Scope, op: real.Between) -> Tensor:
    x, bounds = scope.at(scope.value.operands[0], _ONE), map(constant, (op.low, op.high))
    return scope.apply(ops.Between(op.positions), x, *bounds, scale=_ONE)


def _require(scope: Scope, op: real.Require) -> Tensor:
    x = scope.fetch(scope.value.operands[0])
    low, high = (Fraction(min(max(end, -1e300), 1e300)) * x.scale for end in (op.low, op.high))
    return scope.restrict(x, Interval(math.ceil(low), math.floor(high)), "gets a valid operand")


def _lookup(scope: Scope, op: ops.Lookup) -> Tensor:
    index, table = scope.value.operands
    assert table.constant is not None
    precision = scope.precision
    scale = fixed.exact_scale(table.constant, precision.scale(scope.value), precision.base)
    rows = scope.fetch(table) if table.tied else scope.at(table, _ONE if table.integer else scale)
    return scope.apply(op, scope.at(index, _ONE), rows, scale=rows.scale)


def _positive(scope: Scope, x: Tensor, least: int = 1) -> Tensor:
    least = x.interval.low if x.interval.low > 0 else least
    return scope.restrict(x, Interval(least, x.interval.high), "never divides by zero")


def _floor_divide(scope: Scope, op: ops.Divide) -> Tensor:
    a, b = scope.value.operands
    scale = max(scope.fetch(x).scale for x in (a, b) if x.constant is None)
    if b.constant is not None and b.integer and b.size == 1 and b.rank <= a.rank:
        divisor = int(b.constant.item()) * scale
        if 0 < divisor < 2**63 and divisor.denominator == 1:
            return scope.apply(ops.Rescale(int(divisor)), scope.fetch(a), scale=_ONE)
    if not scope.value.integer:
        scale = max(scale, scope.precision.scale(scope.value))
    return scope.apply(op, scope.at(a, scale), _positive(scope, scope.at(b, scale)), scale=_ONE)


def _quotient(scope: Scope, op: real.Quotient) -> Tensor:
    """a / b = floor((2a + b) / 2b) to the nearest unit, once b's sign has moved to a."""
    value, precision = scope.value, scope.precision
    a, b = value.operands
    divisor, nearest = _divisor(scope, b)
    scale = precision.scale(value)
    dividend = scope.at(a, scale * divisor.scale)
    dividend = scope.apply(ops.Mul(), dividend, constant(2), scale=2 * dividend.scale)
    sign = _sign(scope, b, divisor)
    if sign is not None:
        dividend, divisor = (
            scope.apply(ops.Mul(), x, sign, scale=x.scale) for x in (dividend, divisor)
        )
    divisor = _positive(scope, divisor, 1 if b.integer else nearest)
    dividend = scope.apply(ops.Add(), dividend, divisor, scale=dividend.scale)
    doubled = scope.apply(ops.Mul(), divisor, constant(2), scale=2 * divisor.scale)
    result = scope.apply(ops.Divide(), dividend, doubled, scale=scale)
    result.source = value.source
    return scope.bounded(result)


def _divisor(scope: Scope, b: Value) -> tuple[Tensor, int]:
    """b, keeping working precision at its smallest observed value, and the least |b| allowed."""
    x, precision = scope.fetch(b), scope.precision
    seen = precision.ranges.get(b)
    nearest = max(seen.low, -seen.high, 0.0) if seen else 0.0
    if seen is None or not nearest or b.integer:
        return x, _DIVISOR_UNITS if seen is None else 1
    enough = precision.scale(b) * fixed.power_of_two(4 * seen.peak / nearest)
    if precision.base == 2 and x.scale > 256 * enough and x.interval.low <= 0:
        x = fixed.convert(x, enough)
    if precision.keeps_digits(scope.value):
        x = fixed.convert(x, min(x.scale, max(_room_to_divide(scope), precision.scale(b))))
    margin = 4 * (precision.headroom or 1)
    return x, max(1, min(_DIVISOR_UNITS, int(nearest * x.scale / margin)))


def _room_to_divide(scope: Scope) -> Fraction:
    """The finest scale of a divisor at which the dividend, which takes it on, fits in int64."""
    a = scope.value.operands[0]
    if a.constant is not None:
        peak = fixed.peak_of(a.constant)
    else:
        peak = float(scope.fetch(a).interval.peak / scope.fetch(a).scale)
    return fixed.power_of_two(2**60 / (peak or 1)) / scope.precision.scale(scope.value)


def _sign(scope: Scope, b: Value, x: Tensor) -> Tensor | None:
    """The sign of a divisor, or None where it is known or was always seen to be positive."""
    seen = scope.precision.ranges.get(b)
    if x.interval.low >= 0 or (seen and seen.low > 0):
        return None
    if x.interval.high <= 0 or (seen and seen.high < 0):
        return constant(-1)
    doubled = scope.apply(ops.Mul(), _is_not_negative(scope, x), constant(2), scale=_ONE)
    return scope.apply(ops.Add(), doubled, constant(-1), scale=_ONE)


_RULES: dict[type, Rule] = {
    movement.Reshape: _unary,
    movement.Transpose: _unary,
    movement.Take: _unary,
    movement.Concat: _aligned,
    ops.Add: _aligned,
    ops.Max: _aligned,
    ops.MaxPool: _unary,
    ops.Relu: _relu,
    ops.Mul: _product,
    ops.Conv: _product,
    ops.MatMul: _product,
    ops.Lookup: _lookup,
    ops.Divide: _floor_divide,
    real.Amplify: _amplify,
    real.Floor: _floor,
    real.Step: _step,
    real.Between: _between,
    real.Require: _require,
    real.Quotient: _quotient,
    real.Function: tabulate,
    rows.Round: round_once,
    rows.Centre: centre,
    rows.MeanSquare: mean_square,
    rows.WideMul: wide_product,
}
