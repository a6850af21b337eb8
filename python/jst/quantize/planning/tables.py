"""Chooses the domain, the input precision and the accuracy of a function's table."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from jst.errors import ModelError
from jst.int64.graph import NoRoomError, Tensor, constant
from jst.int64.interval import Interval
from jst.int64.ops import Max, RangeCheck
from jst.quantize.planning import fixed, piecewise
from jst.quantize.planning.even import fit_directly, fit_evenly
from jst.quantize.planning.piecewise import Curve, Target, rounded_up
from jst.quantize.planning.scope import Scope
from jst.quantize.real import Function
from jst.quantize.rows import decay
from jst.tensors import Reals

_WIDEST = Interval(-(2**61), 2**61)
_ENOUGH_BITS = 16
_MANY_VALUES = 1024


def tabulate(scope: Scope, op: Function) -> Tensor:
    """f(x) by a table over all that x can be, or else over as far as f stays within its limit.

    So a saturating function saturates, and any other gives a range error that names x.
    """
    (operand,) = scope.value.operands
    try:
        x, curve = _finest_curve(scope, op.f, scope.fetch(operand))
        if even := _evenly(scope, x, curve):
            return even
        table, scale = piecewise.fit(curve, scope.precision.base)
    except NoRoomError as error:
        raise NoRoomError(f"Node '{scope.value.layer}': {error}") from error
    inside = scope.restrict(x, curve.domain, "stays where its function is finite")
    if inside is not x and isinstance(inside.op, RangeCheck):
        inside.op = replace(inside.op, subject=f"{inside.op.subject} (into {scope.value.layer})")
    return scope.apply(table, inside, scale=scale)


def _evenly(scope: Scope, x: Tensor, curve: Curve) -> Tensor | None:
    """f(x) by even segments, if x has enough values to pay for their rows.

    A function that saturates keeps all of x's interval. Any other gets x's checked range.
    """
    precision, (operand,) = scope.precision, scope.value.operands
    if x.size < _MANY_VALUES or precision.rescales_products or precision.headroom is None:
        return None
    if curve.target.f is decay and (clamped := _clamped_decay(scope, x, curve)):
        return clamped
    saturates = x.interval in curve.domain
    bounds = x.interval if saturates else precision.bounds(operand, x.scale)
    assert bounds is not None
    if (fitted := fit_evenly(curve, bounds & curve.domain & x.interval, x.size)) is None:
        return None
    table, scale = fitted
    if not saturates:
        domain = Interval(int(table.edges[0]), int(table.edges[-1]) - 1)
        x = fixed.check(x, domain, precision.headroom, precision.peak(operand))
    return scope.apply(table, x, scale=scale)


def _clamped_decay(scope: Scope, x: Tensor, curve: Curve) -> Tensor | None:
    """One lookup in the short stretch below 0 where the exponential does not round to 0."""
    vanishes = math.log(curve.target.precision * curve.target.floor / 4)
    low = math.floor(vanishes * x.scale)
    domain = Interval(low, -low // 32)  # Where int64 is cramped, x and its maximum round apart.
    if x.interval.low >= domain.low or not (fitted := fit_directly(curve, domain, x.size)):
        return None
    table, scale = fitted
    clamped = scope.apply(Max(), x, constant(domain.low), scale=x.scale)
    return scope.apply(table, fixed.check(clamped, domain), scale=scale)


def _finest_curve(scope: Scope, f: Callable[[Reals], Reals], x: Tensor) -> tuple[Tensor, Curve]:
    """The operand and the curve, each only as much coarser as int64 needs to hold the table."""
    value, precision = scope.value, scope.precision
    bits, scale = precision.table_bits(value), x.scale
    while True:
        coarse = _coarsened(scope, x, _curve(scope, f, x, bits))
        coarse = coarse if coarse.scale <= scale else fixed.convert(x, scale)
        curve = _curve(scope, f, coarse, bits)
        try:
            piecewise.fit(curve, scope.precision.base)
        except NoRoomError:
            if not precision.keeps_digits(value):
                raise
            if bits > _ENOUGH_BITS:
                bits = max(bits - 4, _ENOUGH_BITS)
            elif (scale := coarse.scale / 4) < precision.scale(value.operands[0]):
                raise
        else:
            return coarse, curve


def _target(scope: Scope, f: Callable[[Reals], Reals], scale: Fraction, bits: int) -> Target:
    value, precision = scope.value, scope.precision
    limit = precision.limit(value) or (precision.peak(value) or 1.0) * 2**20
    floor = precision.table_floor(value)
    return Target(f, scale, 2.0**-bits, rounded_up(floor) / 2, rounded_up(limit))


def _observed(scope: Scope, x: Tensor) -> Interval | None:
    seen = scope.precision.ranges.get(scope.value.operands[0])
    if seen is None:
        return None
    return Interval(math.floor(seen.low * x.scale), math.ceil(seen.high * x.scale)) & _WIDEST


def _curve(scope: Scope, f: Callable[[Reals], Reals], x: Tensor, bits: int) -> Curve:
    if x.interval not in _WIDEST:
        raise NoRoomError("A table's operand does not fit in int64.")
    # Operands of like width get one domain, so that they can share a table.
    top = 2 ** (4 * math.ceil(x.interval.peak.bit_length() / 4)) - 1
    domain = Interval(-top if x.interval.low < 0 else 0, top if x.interval.high > 0 else 0)
    curve = piecewise.survey(
        _target(scope, f, x.scale, bits), domain & _WIDEST, _observed(scope, x)
    )
    if curve is None:
        raise ModelError(
            f"Node '{scope.value.layer}' has no finite result in the range of its operand.",
            "Check the data, or --cut-at an earlier tensor.",
        )
    return curve


def _coarsened(scope: Scope, x: Tensor, curve: Curve) -> Tensor:
    """x without the low bits that the function cannot tell apart."""
    if scope.value.operands[0].integer or scope.precision.rescales_products:
        return x
    seen = _observed(scope, x) or curve.domain
    step = max(curve.tolerable_step(curve.domain), curve.tolerable_step(seen) / 256)
    step = min(step, x.interval.peak / 256)
    return x if step < 16 else fixed.convert(x, x.scale / fixed.power_of_two(step))
