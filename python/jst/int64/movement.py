"""Primitives that only move data, along paths fixed at quantization. They cost no constraints."""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from jst.int64.graph import Attributes, NodeSpec, Op, Tensor, ints
from jst.int64.interval import Interval
from jst.tensors import Array, Ints, Shape


class Movement(Op):
    """`evaluate` takes arrays of any type, so applied to positions it gives the route."""

    def interval(self, *operands: Tensor) -> Interval:
        return reduce(operator.or_, (operand.interval for operand in operands))


@dataclass(frozen=True)
class Reshape(Movement, written_as="Reshape"):
    """The same elements in the shape `target`."""

    target: Shape

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if math.prod(x) != math.prod(self.target) or min(self.target, default=0) < 0:
            raise ValueError(f"cannot reshape {x} to {self.target}")
        return self.target

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(self.target)

    def write(self, shape: Shape) -> NodeSpec:
        return NodeSpec(self.op_type, (ints(*self.target),), {"allowzero": 1})

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(tuple(parameters[0].tolist()))


@dataclass(frozen=True)
class Transpose(Movement, written_as="Transpose"):
    """The axes in the order `perm`."""

    perm: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if sorted(self.perm) != list(range(len(x))):
            raise ValueError(f"{self.perm} does not permute the axes of {x}")
        return tuple(x[axis] for axis in self.perm)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.perm)

    def write(self, shape: Shape) -> NodeSpec:
        return NodeSpec(self.op_type, (), {"perm": tuple(self.perm)})

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(tuple(attributes["perm"]))


@dataclass(frozen=True)
class Concat(Movement, written_as="Concat", arity=None):
    """The operands joined along `axis`, which is not negative."""

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        others = {(x[: self.axis], x[self.axis + 1 :]) for x in shapes}
        if len(others) != 1 or not all(0 <= self.axis < len(x) for x in shapes):
            raise ValueError(f"cannot join {shapes} along axis {self.axis}")
        before, after = others.pop()
        return (*before, sum(x[self.axis] for x in shapes), *after)

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    def write(self, shape: Shape) -> NodeSpec:
        return NodeSpec(self.op_type, (), {"axis": self.axis})

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(attributes["axis"])


@dataclass(frozen=True, eq=False)
class Take(Movement, written_as="Gather"):
    """The entries at the fixed `indices` along `axis`. Neither is negative."""

    axis: int
    indices: Ints

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if not 0 <= self.axis < len(x):
            raise ValueError(f"{x} has no axis {self.axis}")
        if Interval.of(self.indices) not in Interval(0, x[self.axis] - 1):
            raise ValueError(f"an index lies outside axis {self.axis} of {x}")
        return (*x[: self.axis], *self.indices.shape, *x[self.axis + 1 :])

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.take(operands[0], self.indices, self.axis))

    def write(self, shape: Shape) -> NodeSpec:
        return NodeSpec(self.op_type, (self.indices,), {"axis": self.axis})

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(attributes["axis"], *parameters)
