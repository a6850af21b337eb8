"""Steps that keep the order along an axis. Ranking before them is exact where they squash."""

from collections.abc import Callable

import numpy as np
from scipy import special

from jst.int64 import ops
from jst.quantize.real import Function, Quotient, Value, apply
from jst.quantize.rows import WideMul, decay

_RISING = (decay, np.exp, np.log, np.sqrt, special.expit)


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
