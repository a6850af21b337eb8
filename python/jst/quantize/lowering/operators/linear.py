"""Matrix products."""

from jst.quantize.algebra import matmul, reshape, transpose
from jst.quantize.lowering.registry import lowers
from jst.quantize.real import Value


@lowers("MatMul")
def matrix_product(a: Value, b: Value) -> Value:
    """a @ b as in numpy, where either may be a vector."""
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
    a = transpose(a, (1, 0)) if transA else a
    b = transpose(b, (1, 0)) if transB else b
    if alpha == 1:
        result = matmul(a, b)
    elif b.constant is not None:
        result = matmul(a, b * alpha)
    else:
        result = matmul(a, b) * alpha if a.constant is None else matmul(a * alpha, b)
    if c is None or beta == 0:
        return result
    return result + (c if beta == 1 else c * beta)
