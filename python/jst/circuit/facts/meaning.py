"""What each kind of fact says about an int64 output, in exact rationals."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from jst.int64.graph import Port
from jst.tensors import Array, Ints

RELATIONS: dict[str, Callable[[Fraction, Fraction], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}


@dataclass(frozen=True, eq=False)
class Part:
    """The elements of an output at row-major `positions`."""

    port: Port
    positions: Ints

    @property
    def scales(self) -> Array:
        """The scale of each element, as Python's numbers."""
        scale = np.array(self.port.encoding.broadcast_scale, object)
        return self.of(np.broadcast_to(scale, self.port.tensor.shape))

    def of(self, whole: Array) -> Array:
        """These elements of an array that has the output's size."""
        return np.ravel(whole)[self.positions.ravel()].reshape(self.positions.shape)

    def reals(self, output: Array) -> list[Fraction]:
        """What these elements of `output` stand for, flat."""
        pairs = zip(self.of(output).ravel().tolist(), self.scales.ravel(), strict=True)
        return [x / Fraction(scale) for x, scale in pairs]


@dataclass(frozen=True)
class Itself:
    """The part's own integers."""

    text: str
    part: Part

    def values(self, output: Array) -> list[int]:
        """The fact's flat integers."""
        return [int(x) for x in self.part.of(output).ravel()]


@dataclass(frozen=True)
class ArgMax:
    """The place of the largest value along the last axis. Of equals, the first."""

    text: str
    part: Part

    def values(self, output: Array) -> list[int]:
        """The fact's flat integers. Floats pick the few of a vocabulary that need a close look."""
        count = self.part.positions.shape[-1]
        xs, scales = (each.reshape(-1, count) for each in (self.part.of(output), self.part.scales))
        rough = xs.astype(float) / scales.astype(float)
        close = np.isclose(rough, rough.max(1, keepdims=True), rtol=1e-9, atol=1e-300)
        return [
            max(np.flatnonzero(near).tolist(), key=lambda i: x.item(i) / Fraction(scale.item(i)))
            for x, scale, near in zip(xs, scales, close, strict=True)
        ]


@dataclass(frozen=True)
class Comparison:
    """1 for each value that stands in the `relation` to the `threshold`, else 0."""

    text: str
    part: Part
    relation: str
    threshold: Fraction

    def values(self, output: Array) -> list[int]:
        """The fact's flat integers."""
        holds = RELATIONS[self.relation]
        return [int(holds(x, self.threshold)) for x in self.part.reals(output)]


Fact = Itself | ArgMax | Comparison
