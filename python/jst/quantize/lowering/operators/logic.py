"""Comparisons, logic and casts."""

import numpy as np
import onnx_ir as ir

from jst.int64 import ops
from jst.int64.graph import walk
from jst.int64.movement import Movement
from jst.quantize.lowering import compare, dtypes, integers
from jst.quantize.lowering.registry import Node, lowers
from jst.quantize.real import UnsupportedError, Value

_COARSE = 2**8
"""Multiples of 1 / this are held exactly at the scales that comparisons get."""


@lowers("Greater", elementwise=True)
def _greater(a: Value, b: Value) -> Value:
    return compare.greater(a, b)


@lowers("Less", elementwise=True)
def _less(a: Value, b: Value) -> Value:
    return compare.greater(b, a)


@lowers("GreaterOrEqual", elementwise=True)
def _greater_or_equal(a: Value, b: Value) -> Value:
    return compare.at_least(a, b)


@lowers("LessOrEqual", elementwise=True)
def _less_or_equal(a: Value, b: Value) -> Value:
    return compare.at_least(b, a)


@lowers(
    "Equal",
    elementwise=True,
    note="floats only against multiples of 1/256, between inputs, or within one tensor",
)
def _equal(a: Value, b: Value) -> Value:
    for index, other in ((a, b), (b, a)):
        if index.integer and index.shape[-1:] == (1,) and _counts_up(other):
            return compare.one_hot(index, other.size)
    origins = _origins(a) | _origins(b)
    inputs = all(x.op is None and x.constant is None for x in origins)
    if not (_is_coarse(a) or _is_coarse(b) or inputs or len(origins) == 1):
        raise UnsupportedError("equality of these floats would not survive rounding")
    return compare.equal(a, b)


@lowers("Not", elementwise=True)
def _not(x: Value) -> Value:
    return 1 - x


@lowers("And", elementwise=True)
def _and(a: Value, b: Value) -> Value:
    return a * b


@lowers("Or", elementwise=True)
def _or(a: Value, b: Value) -> Value:
    return 1 - (1 - a) * (1 - b)


@lowers("Xor", elementwise=True)
def _xor(a: Value, b: Value) -> Value:
    difference = a - b
    return difference * difference


@lowers("Where", elementwise=True)
def _where(condition: Value, a: Value, b: Value) -> Value:
    return compare.where(condition, a, b)


@lowers("Cast", elementwise=True, note="an integer that its new type cannot hold is an error")
def _cast(x: Value, *, node: Node, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(x, node.input_type(), ir.DataType(to))


@lowers("CastLike", note="as Cast")
def _cast_like(
    x: Value, like: Value, *, node: Node, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _convert(x, node.input_type(), node.input_type(1))


def _convert(x: Value, source: ir.DataType, target: ir.DataType) -> Value:
    if source in (target, ir.DataType.BOOL) or not dtypes.is_integer(dtypes.check_target(target)):
        return x
    if target == ir.DataType.BOOL:
        return 1 - compare.equal(x, 0)
    return dtypes.fit(integers.truncate(x), target)


def _counts_up(x: Value) -> bool:
    """Whether x is 0, 1, 2 and so on along its last axis."""
    if x.constant is None or x.shape[-1:] != (x.size,) or x.size == 1:
        return False
    return np.array_equal(x.constant.ravel(), np.arange(x.size))


def _is_coarse(x: Value) -> bool:
    return x.integer or (x.constant is not None and not (x.constant * _COARSE % 1).any())


def _origins(x: Value) -> set[Value]:
    """The values whose elements those of x are copies of, but for their sign."""
    opaque = {value for value in walk([x]) if not _copies(value)}
    copies = walk([x], opaque)
    read = {operand for value in copies for operand in value.operands} | {x}
    return {value for value in read & opaque if value.constant is None or not _is_coarse(value)}


def _copies(x: Value) -> bool:
    if isinstance(x.op, ops.Mul):
        factor = x.operands[1].constant
        return factor is not None and bool((factor == -1).all())
    return isinstance(x.op, Movement | ops.Max | ops.MaxPool)
