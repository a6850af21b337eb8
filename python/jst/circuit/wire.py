"""Wires: tensors of a program under construction, with the operators of algebra."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from jst.circuit import integers
from jst.circuit.program import Combine, Constant, Contraction, Elementwise, Ref
from jst.tensors import Array, Shape

if TYPE_CHECKING:
    from jst.circuit.builder import Builder

_MOST_TERMS = 16
ONE = np.array(1)
ZERO = np.array(0)


class Wire:
    """Σ coefficient × tensor + offset. Sums and constant factors write no instruction until `ref`.

    Operators broadcast as in numpy, and take integers and integer arrays as constants.
    """

    __array_ufunc__ = None

    def __init__(
        self, builder: "Builder", shape: Shape, terms: Mapping[Ref, Array], offset: Array = ZERO
    ) -> None:
        self.builder = builder
        self.shape = shape
        prime = builder.field.prime
        self._terms = {ref: integers.reduced(factor, prime) for ref, factor in terms.items()}
        self._offset = integers.reduced(offset, prime)
        self._ref: Ref | None = None

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def constant(self) -> Array | None:
        """The values, if they are fixed in the circuit."""
        return None if self._terms else np.broadcast_to(self._offset, self.shape)

    @property
    def ref(self) -> Ref:
        """The instruction that defines this tensor, written on first use."""
        if self._ref is None:
            self._ref = self._define()
        return self._ref

    def peak(self, peak_of: Callable[[Ref], int]) -> int:
        """A bound on its magnitude, given one for each tensor that it reads."""
        terms = (integers.peak(factor) * peak_of(ref) for ref, factor in self._terms.items())
        return sum(terms) + integers.peak(self._offset)

    def move(self, route: Callable[[Array], Array]) -> "Wire":
        """The elements rearranged as `route` rearranges an array."""
        return self.builder.move(route, self)

    def reshape(self, *shape: int) -> "Wire":
        """The same elements in another shape."""
        return self.move(lambda x: x.reshape(shape))

    def broadcast(self, shape: Shape) -> "Wire":
        """The elements repeated to fill `shape`."""
        if shape == self.shape:
            return self
        return Wire(self.builder, shape, self._terms, self._offset)

    def dot(self, weights: Array) -> "Wire":
        """Σ weights[i] × self[..., i]."""
        column = integers.array(weights).reshape(-1, 1)
        return (self.reshape(math.prod(self.shape[:-1]), len(column)) @ column).reshape(
            *self.shape[:-1]
        )

    def __getitem__(self, index: object) -> "Wire":
        return self.move(lambda x: x[index])  # type: ignore[call-overload]

    def __add__(self, other: "Operand") -> "Wire":
        other = self.builder.lift(other)
        terms = dict(self._terms)
        for ref, coefficient in other._terms.items():
            terms[ref] = integers.add(terms[ref], coefficient) if ref in terms else coefficient
        shape = np.broadcast_shapes(self.shape, other.shape)
        total = Wire(self.builder, shape, terms, integers.add(self._offset, other._offset))
        return total if len(terms) <= _MOST_TERMS else self.builder.wire(total.ref)

    def __mul__(self, other: "Operand") -> "Wire":
        other = self.builder.lift(other)
        if self._terms and other._terms:
            return self.builder.product(Elementwise(), self, other)
        wire, factor = (other, self._offset) if other._terms else (self, other._offset)
        terms = {ref: integers.multiply(old, factor) for ref, old in wire._terms.items()}
        shape = np.broadcast_shapes(self.shape, other.shape)
        return Wire(self.builder, shape, terms, integers.multiply(wire._offset, factor))

    def __matmul__(self, other: "Operand") -> "Wire":
        return self.builder.product(Contraction(), self, self.builder.lift(other))

    def __rmatmul__(self, other: Array) -> "Wire":
        return self.builder.lift(other) @ self

    def __neg__(self) -> "Wire":
        return self * -1

    def __sub__(self, other: "Operand") -> "Wire":
        return self + -self.builder.lift(other)

    def __rsub__(self, other: Array | int) -> "Wire":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def _define(self) -> Ref:
        if self.constant is not None:
            return self.builder.emit(Constant(self.shape, self.constant))
        (first, coefficient), *rest = self._terms.items()
        plain = not rest and np.all(coefficient == 1) and not np.any(self._offset)
        if plain and self.builder.shape(first) == self.shape:
            return first
        refs, coefficients = tuple(self._terms), tuple(self._terms.values())
        return self.builder.emit(Combine(self.shape, refs, coefficients, self._offset))


Operand = Wire | Array | int
