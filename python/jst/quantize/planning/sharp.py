"""Finds the values in which the slightest error can change a result by much."""

from collections.abc import Callable, Iterable

from jst.int64 import ops
from jst.int64.movement import Movement
from jst.quantize.calibration import Ranges
from jst.quantize.real import Floor, Function, Quotient, Step, Value

_TINY_MODEL, _SMALL_MODEL = 2**12, 2**18  # elements
_FEW_SUMS = 256


def sharp_values(values: list[Value], ranges: Ranges) -> set[Value]:
    """The values that can flip a rounding, a comparison of inputs, or a small model's choice."""
    floors = [x for x in values if isinstance(x.op, Floor)]
    steps = [x for x in values if isinstance(x.op, Step)]
    found = _upstream(values, floors, lambda x: not isinstance(x.op, Function))
    compared = _upstream(values, steps, lambda x: isinstance(x.op, ops.Add | ops.Mul | Movement))
    found |= {x for x in compared if x.op is None}
    # Weights that 0s and 1s pick, as a forest picks leaves, cost nothing to keep whole.
    sums = (x for x in values if isinstance(x.op, ops.MatMul) and x.size <= _FEW_SUMS)
    found |= {x for x in sums if not x.integer and _is_flags(x.operands[0], ranges)}
    # A comparison that only masks a computed value is often no jump, as in a ranking of scores.
    for chooses, most in ((lambda x: True, _TINY_MODEL), (_picks_constants, _SMALL_MODEL)):
        choices = _choices(values, chooses)
        jumps = [x for x in steps if x in choices and _reaches_zero(x.operands[0], ranges)]
        behind = _upstream(values, jumps, lambda x: True)
        if sum(x.size for x in behind if not isinstance(x.op, Movement)) <= most:
            found |= behind
    return found


def divisors(values: list[Value]) -> set[Value]:
    """The values that something is divided by, so that their relative error counts."""
    found = {x.operands[1] for x in values if isinstance(x.op, Quotient)}
    for value in reversed(values):
        if value in found and isinstance(value.op, ops.Add | ops.Max | ops.Mul | Movement):
            found.update(value.operands)
    return found


def _is_flags(value: Value, ranges: Ranges) -> bool:
    return value.integer and value in ranges and ranges[value].peak <= 1


def _picks_constants(value: Value) -> bool:
    return not isinstance(value.op, ops.Mul) or any(x.constant is not None for x in value.operands)


def _choices(values: list[Value], chooses: Callable[[Value], bool]) -> set[Value]:
    """The integers from which a real value is computed."""
    found: set[Value] = set()
    for value in reversed(values):
        if value in found or (not value.integer and chooses(value)):
            found.update(x for x in value.operands if x.integer)
    return found


def _reaches_zero(value: Value, ranges: Ranges) -> bool:
    return ranges[value].low <= 0 <= ranges[value].high


def _upstream(
    values: list[Value], ends: Iterable[Value], passes: Callable[[Value], bool]
) -> set[Value]:
    """The reals that `ends` are computed from, as far back as `passes` allows."""
    starts, found = set(ends), set[Value]()
    for value in reversed(values):
        if value in starts or (value in found and passes(value)):
            found.update(x for x in value.operands if not x.integer and x.constant is None)
    return found
