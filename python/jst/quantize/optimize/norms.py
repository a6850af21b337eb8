"""Finds RMSNorm in the nodes that exporters write for it, and gives it the primitives for rows."""

from jst.int64 import ops
from jst.int64.movement import Reshape
from jst.quantize import real
from jst.quantize.real import Function, Quotient, RealGraph, Value


def gather_norms(graph: RealGraph) -> None:
    """Rewrite each x × f(mean(x²)) and x / f(mean(x²)), over the last axis, in place."""
    for value in graph.values():
        if isinstance(value.op, ops.Mul | Quotient) and not value.integer:
            a, b = value.operands
            x, factor = (b, a) if isinstance(value.op, ops.Mul) and a.size < b.size else (a, b)
            if x.shape == value.shape and (mean := _mean_square_behind(factor, x)):
                table = real.rounded(x)
                factor = 1 / factor if isinstance(value.op, Quotient) else factor
                product = table * factor
                for new in (table, factor, product):
                    new.layer = new.layer or value.layer
                mean.op, mean.operands = real.MeanSquare(), (table,)
                value.op, value.operands = real.Round(), (product,)


def _mean_square_behind(factor: Value, x: Value) -> Value | None:
    """The mean of x², if the factor is an elementwise function of it."""
    while factor.shape == (*x.shape[:-1], 1) != x.shape and not x.integer:
        computed = [each for each in factor.operands if each.constant is None]
        if len(computed) != 1 or not isinstance(factor.op, ops.Add | ops.Mul | Quotient | Function):
            break
        if _is_mean_square(factor, x):
            return factor
        (factor,) = computed
    return None


def _is_mean_square(value: Value, x: Value) -> bool:
    count = x.shape[-1]
    if not isinstance(value.op, ops.Mul) or not _is_all(value.operands[1], 1 / count):
        return False
    total = _unshaped(value.operands[0])
    if not isinstance(total.op, ops.MatMul):
        return False
    terms, ones, bias = total.operands
    square = _unshaped(terms)
    is_sum = ones.shape == (count, 1) and _is_all(ones, 1) and _is_all(bias, 0)
    return is_sum and isinstance(square.op, ops.Mul) and square.operands == (x, x)


def _is_all(value: Value, number: float) -> bool:
    return value.constant is not None and bool((value.constant == number).all())


def _unshaped(value: Value) -> Value:
    while isinstance(value.op, Reshape):
        value = value.operands[0]
    return value
