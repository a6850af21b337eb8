"""Primitives that only move data, along paths fixed at quantization. They cost no constraints."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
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
        if self.indices.size and Interval.of(self.indices) not in Interval(0, x[self.axis] - 1):
            raise ValueError(f"an index lies outside axis {self.axis} of {x}")
        return (*x[: self.axis], *self.indices.shape, *x[self.axis + 1 :])

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.take(operands[0], self.indices, self.axis), operands[0].dtype)

    def write(self, shape: Shape) -> NodeSpec:
        return NodeSpec(self.op_type, (self.indices,), {"axis": self.axis})

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(attributes["axis"], *parameters)


@dataclass(frozen=True)
class Slice(Movement):
    """`count` entries along `axis`: start, start + step, and so on. A step of 0 repeats one.

    It is a `Take` that holds no indices. Circuits have it, and int64 files do not.
    """

    axis: int
    start: int
    count: int
    step: int = 1

    @property
    def indices(self) -> Ints:
        """The entries that it reads."""
        return self.start + self.step * np.arange(self.count)

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        ends = np.array([self.start, self.start + self.step * (self.count - 1)][: self.count])
        Take(self.axis, ends.astype(np.int64)).shape(x)
        return (*x[: self.axis], self.count, *x[self.axis + 1 :])

    def evaluate(self, *operands: Array) -> Array:
        if self.step < 1:
            return Take(self.axis, self.indices).evaluate(*operands)
        rows = slice(self.start, self.start + self.step * self.count, self.step)
        return operands[0][(slice(None),) * self.axis + (rows,)]


@dataclass(frozen=True, eq=False)
class Gather(Movement):
    """The operands flattened and joined, then read at `indices`.

    Constraint programs of version 1 have no other movement.
    """

    indices: Ints

    def shape(self, *shapes: Shape) -> Shape:
        return Take(0, self.indices).shape((sum(map(math.prod, shapes)),))

    def evaluate(self, *operands: Array) -> Array:
        joined = np.concatenate([operand.ravel() for operand in operands])
        return Take(0, self.indices).evaluate(joined)


Route = Reshape | Transpose | Concat | Slice | Take | Gather


def taking(axis: int, indices: Ints) -> Slice | Take:
    """The entries at `indices` along `axis`, as a `Slice` if they are evenly spaced."""
    if indices.ndim == 1 and indices.size:
        step = int(indices[1] - indices[0]) if indices.size > 1 else 1
        if (np.diff(indices) == step).all():
            return Slice(axis, int(indices[0]), indices.size, step)
    return Take(axis, indices)


def regrouped(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold equally many values before and after a reshape."""
    i = j = 0
    while i < len(old) or j < len(new):
        k, m = min(i + 1, len(old)), min(j + 1, len(new))
        while (a := math.prod(old[i:k])) != (b := math.prod(new[j:m])):
            k, m = (k + 1, m) if a < b else (k, m + 1)
        yield slice(i, k), slice(j, m)
        i, j = k, m


def spelled_out(route: Callable[..., Array], shapes: Sequence[Shape]) -> Ints:
    """The indices of the `Gather` that moves arrays of these shapes as `route` does."""
    starts = accumulate(map(math.prod, shapes), initial=0)
    ranges = (np.arange(start, stop) for start, stop in pairwise(starts))
    return np.asarray(route(*map(np.reshape, ranges, shapes)))
