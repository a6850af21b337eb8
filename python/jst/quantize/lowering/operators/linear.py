"""Matrix products."""

import numpy as np

from jst.int64.movement import Reshape
from jst.quantize.algebra import lookup, matmul, maximum, reshape
from jst.quantize.lowering.compare import OneHot, minimum
from jst.quantize.lowering.layout import move_axis
from jst.quantize.lowering.registry import lowers
from jst.quantize.real import Value


@lowers("MatMul")
def matrix_product(a: Value, b: Value) -> Value:
    """a @ b as in numpy, where either may be a vector. A one-hot picks rows of a constant."""
    if b.constant is not None and b.rank == 2 and (index := _hot_index(a)) is not None:
        inside = minimum(maximum(index, -1), b.shape[0])
        return lookup(inside + 1, np.pad(b.constant, ((1, 1), (0, 0))))
    left = reshape(a, (1, a.size)) if a.rank == 1 else a
    right = reshape(b, (b.size, 1)) if b.rank == 1 else b
    result = matmul(left, right)
    *batch, rows, columns = result.shape
    return reshape(result, batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


@lowers("Gemm")
def _gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = move_axis(b, -1, -2) if transB else b
    if alpha == 1:
        result = matrix_product(a, b)
    elif b.constant is not None:
        result = matrix_product(a, b * alpha)
    elif a.constant is not None:
        result = matrix_product(a * alpha, b)
    else:
        result = matrix_product(a, b) * alpha
    if c is None or beta == 0:
        return result
    return result + (c if beta == 1 else c * beta)


def _hot_index(x: Value) -> Value | None:
    """Where each row of x holds its 1, if x is known to be one-hot."""
    hot = x
    while isinstance(hot.op, Reshape):
        hot = hot.operands[0]
    if isinstance(hot, OneHot) and hot.index is not None and hot.shape[-1:] == x.shape[-1:]:
        return reshape(hot.index, x.shape[:-1])
    return None
