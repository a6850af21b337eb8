"""Real primitives for layers that work on whole rows. They say where the one rounding falls."""

from dataclasses import dataclass, replace

import numpy as np

from jst.int64 import ops
from jst.quantize.real import RealOp, Value, apply
from jst.tensors import Array, Reals, Shape


@dataclass(frozen=True)
class Round(ops.Elementwise):
    """x, rounded to working precision once for all its readers."""

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]


@dataclass(frozen=True)
class Centre(ops.Elementwise):
    """x less the mean of its last axis, at working precision."""

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return np.asarray(x - x.mean(-1, keepdims=True))


@dataclass(frozen=True)
class MeanSquare:
    """The mean of x² over the last axis, which keeps length 1."""

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], 1)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.square(operands[0]).mean(-1, keepdims=True))


@dataclass(frozen=True)
class WideMul(ops.Mul):
    """a × b with neither rounded first, where rounding the product alone is cheaper."""


def decay(x: Reals) -> Reals:
    """exp(x), for a value less its row's maximum. It is flat above 0, which no such x reaches."""
    return np.exp(np.minimum(x, 0))


def rounded(x: Value) -> Value:
    """x, rounded here and not again by its readers."""
    return x if x.integer or isinstance(x.op, Round | Centre) else apply(Round(), x)


def centred(x: Value) -> Value:
    """x less the mean of its last axis."""
    return _real(Centre(), x)


def mean_square(x: Value) -> Value:
    """The mean of x² over the last axis, which keeps length 1."""
    return _real(MeanSquare(), x)


def _real(op: RealOp, x: Value) -> Value:
    result = apply(op, x)
    return result if result.op is None else replace(result, integer=False)
