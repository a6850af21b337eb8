"""How the primitives of `quantize.rows` are computed in integers."""

from fractions import Fraction

import numpy as np

from jst.int64 import movement, ops
from jst.int64.graph import Tensor, constant
from jst.quantize import rows
from jst.quantize.planning import fixed
from jst.quantize.planning.scope import Scope

_MOST_SUM = 2**60
"""A table takes such an operand, and the narrowest field needs no limbs for it."""


def round_once(scope: Scope, op: rows.Round) -> Tensor:
    """The operand at the result's scale, or as it is if that is coarser."""
    return _no_finer(scope, scope.precision.scale(scope.value))


def centre(scope: Scope, op: rows.Centre) -> Tensor:
    """The mean is rounded to the scale of x, so the difference needs no rounding of its own."""
    scale = scope.precision.scale(scope.value)
    x = fixed.convert(_no_finer(scope, scale), scale)
    count = x.shape[-1]
    table = scope.apply(movement.Reshape((x.size // count, count)), x, scale=scale)
    minus_ones = constant(np.full((count, 1), -1))
    total = scope.apply(ops.MatMul(), table, minus_ones, constant(0), scale=scale * count)
    return scope.apply(ops.Add(), x, _by_row(scope, total, x, scale), scale=scale)


def mean_square(scope: Scope, op: rows.MeanSquare) -> Tensor:
    """One inner product for each row. Where it would not fit, x loses its lowest digits."""
    x = scope.narrow(scope.value.operands[0])
    count, divisor = x.shape[-1], 1
    while count * (x.interval.peak // divisor + 1) ** 2 > _MOST_SUM:
        divisor *= scope.precision.base
    x = fixed.convert(x, x.scale / divisor)
    row, column = (
        scope.apply(movement.Reshape((x.size // count, *shape)), x, scale=x.scale)
        for shape in ((1, count), (count, 1))
    )
    total = scope.apply(ops.MatMul(), row, column, constant(0), scale=x.scale**2 * count)
    return _by_row(scope, total, x, x.scale**2)


def wide_product(scope: Scope, op: rows.WideMul) -> Tensor:
    """The product of the operands as they are held."""
    a, b = map(scope.fetch, scope.value.operands)
    return scope.apply(ops.Mul(), a, b, scale=a.scale * b.scale)


def _no_finer(scope: Scope, scale: Fraction) -> Tensor:
    (operand,) = scope.value.operands
    x = scope.fetch(operand)
    if x.scale > scale:
        return scope.precision.check(operand, fixed.convert(x, scale))
    return scope.checked(operand) if scope.fetch == scope.checked else x


def _by_row(scope: Scope, total: Tensor, x: Tensor, scale: Fraction) -> Tensor:
    """A sum, whose scale counts its terms, as a mean that broadcasts over x."""
    mean = fixed.convert(total, scale, into_bias=True)
    return scope.apply(movement.Reshape((*x.shape[:-1], 1)), mean, scale=scale)
