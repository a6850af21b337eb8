"""Finds the values in which the slightest error can change a result by much."""

from collections.abc import Callable, Iterable, Iterator

from jst.int64 import ops
from jst.int64.movement import Movement
from jst.quantize.calibration import Ranges
from jst.quantize.real import Floor, Function, Quotient, Step, Value
from jst.quantize.rows import Centre, Round

_TINY_MODEL, _SMALL_MODEL = 2**12, 2**18  # elements
_FEW_SUMS = 256


def before_rounding(values: list[Value]) -> set[Value]:
    """The values that can flip a rounding, and the inputs that are compared."""
    floors = [x for x in values if isinstance(x.op, Floor)]
    steps = [x for x in values if isinstance(x.op, Step)]
    rounded = upstream(values, floors, lambda x: not isinstance(x.op, Function))
    compared = upstream(values, steps, lambda x: isinstance(x.op, ops.Add | ops.Mul | Movement))
    return rounded | {x for x in compared if x.op is None}


def sums_of_leaves(values: list[Value], ranges: Ranges) -> set[Value]:
    """The sums of weights that 0s and 1s pick, as in a forest. Their digits cost nothing."""
    sums = (x for x in values if isinstance(x.op, ops.MatMul) and x.size <= _FEW_SUMS)
    return {x for x in sums if not x.integer and _is_flags(x.operands[0], ranges)}


def jumps(values: list[Value], ranges: Ranges) -> set[Value]:
    """The comparisons that choose a real result, in a model small enough to spend bits on them."""
    steps = [x for x in values if isinstance(x.op, Step) and _reaches_zero(x.operands[0], ranges)]
    # One that only masks a computed value is often no jump, as in a ranking of scores.
    for chooses, most in ((lambda x: True, _TINY_MODEL), (_picks_constants, _SMALL_MODEL)):
        found = _choices(values, chooses).intersection(steps)
        if sum(x.size for x in upstream(values, found) if not isinstance(x.op, Movement)) <= most:
            return found
    return set()


def divisors(values: list[Value]) -> set[Value]:
    """The values that something is divided by, so that their relative error counts."""
    found = {x.operands[1] for x in values if isinstance(x.op, Quotient)}
    for value in reversed(values):
        if value in found and isinstance(value.op, ops.Add | ops.Max | ops.Mul | Movement):
            found.update(value.operands)
    return found


def _is_flags(value: Value, ranges: Ranges) -> bool:
    return value.integer and value in ranges and ranges[value].peak <= 1


def row_factors(values: list[Value], ranges: Ranges) -> set[Value]:
    """The positive values that scale whole rows, as in a normalization, and their variances."""
    found = {factor for _, factor, _ in _scalings(values, ranges)}
    for value in reversed(values):
        inverts = isinstance(value.op, Quotient) and isinstance(value.operands[1].op, Function)
        if value in found and (inverts or isinstance(value.op, Movement | Function)):
            found.update(x for x in value.operands if x in ranges and ranges[x].low > 0)
        if value in found and isinstance(value.op, Function):  # A row of zeros has no variance.
            found.update(x for x in value.operands if ranges[x].low == 0 < ranges[x].high)
    return found


def faint_rows(values: list[Value], ranges: Ranges) -> dict[Value, float]:
    """For a value whose rows are scaled, by how much that can enlarge its rounding errors.

    GPT-2's first token is 50 times as large as the others, until LayerNorm makes them alike.
    """
    gains = {
        x: ranges[x].peak * ranges[factor].peak / ranges[product].peak
        for x, factor, product in _scalings(values, ranges)
        if x in ranges and ranges[product].peak
    }
    return gains | {x: gain for rows, gain in gains.items() if (x := _input_behind(rows))}


def _input_behind(rows: Value) -> Value | None:
    """The input that these rows are, if they are only moved, rounded and centred."""
    while isinstance(rows.op, Movement | Round | Centre):
        rows = rows.operands[0]
    return rows if rows.op is None and rows.constant is None else None


def _scalings(values: list[Value], ranges: Ranges) -> Iterator[tuple[Value, Value, Value]]:
    """Rows, their computed positive factors, and the product."""
    for product in values:
        if isinstance(product.op, ops.Mul):
            factor, x = sorted(product.operands, key=lambda each: each.size)
            computed = factor.op is not None and not factor.integer
            if computed and factor.size < x.size and factor in ranges and ranges[factor].low > 0:
                yield x, factor, product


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


def upstream(
    values: list[Value], ends: Iterable[Value], passes: Callable[[Value], bool] = lambda x: True
) -> set[Value]:
    """The reals that `ends` are computed from, as far back as `passes` allows."""
    starts, found = set(ends), set[Value]()
    for value in reversed(values):
        if value in starts or (value in found and passes(value)):
            found.update(x for x in value.operands if not x.integer and x.constant is None)
    return found
