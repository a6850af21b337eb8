"""Shared compositions that give integers: rounding in each direction, and integer division."""

import numpy as np

from jst.int64 import ops
from jst.int64.movement import Movement
from jst.quantize import real
from jst.quantize.algebra import floor, floor_divide
from jst.quantize.lowering.compare import polarity
from jst.quantize.real import Operand, UnsupportedError, Value, lift

_NUDGE = 2.0**-16
"""Keeps a computed 6 × ⅓, which float arithmetic rounds to 2, from falling just short of it."""


def round_down(x: Value) -> Value:
    """The largest integer that is at most x."""
    return _toward(x, 1)


def round_up(x: Value) -> Value:
    """The smallest integer that is at least x."""
    return _toward(x, -1)


def truncate(x: Value) -> Value:
    """x without its fraction."""
    return _toward(x, polarity(x))


def round_even(x: Value) -> Value:
    """The nearest integer, and the even one of two: floor(x/2 + 1/4) + ceil(x/2 − 1/4)."""
    if x.integer:
        return x
    if (ratio := _ratio(x)) is not None and ratio[0].integer:
        a, b = ratio
        return divide_down(2 * a + b, 4 * b) - divide_down(b - 2 * a, 4 * b)
    half = x * 0.5
    return floor(half + 0.25) - floor(0.25 - half)


def divide_down(a: Value, b: Value) -> Value:
    """floor(a / b) for integer operands of either sign. Dividing by zero is a named error."""
    if b.constant is not None and not b.constant.all():
        raise UnsupportedError("it divides by zero")
    sign = lift(np.sign(b.constant)) if b.constant is not None else polarity(b)
    return floor_divide(a * sign, b * sign)


def divide_truncating(a: Value, b: Value) -> Value:
    """a / b without its fraction, for integer operands."""
    sign = polarity(a) * polarity(b)
    return sign * divide_down(a * sign, b)


def _toward(x: Value, sign: Operand) -> Value:
    """x rounded down where `sign` is 1, and up where it is −1."""
    if x.integer:
        return x
    if (ratio := _ratio(x)) is not None:
        a, b = ratio
        if not a.integer:  # floor(a / b) = floor(floor(a) / b), for a positive integer b
            turn = polarity(b)
            return divide_down(round_down(a * (sign * turn)), b * turn) * sign
        return divide_down(a * sign, b) * sign
    moved = x
    while isinstance(moved.op, Movement):
        moved = moved.operands[0]
    return floor(x * sign if moved.op is None else x * sign + _NUDGE) * sign


def _ratio(x: Value) -> tuple[Value, Value] | None:
    """The numerator and the integer denominator that x was computed from, if it was."""
    if not isinstance(x.op, real.Quotient | ops.Mul):
        return None
    a, b = x.operands
    if isinstance(x.op, real.Quotient):
        return (a, b) if b.integer else None
    if b.constant is None or b.integer or not (np.abs(b.constant) > _NUDGE).all():
        return None
    divisor = np.rint(1 / b.constant)
    return (a, lift(divisor)) if np.allclose(divisor * b.constant, 1, 1e-14, 0) else None
