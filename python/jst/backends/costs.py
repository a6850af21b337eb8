"""The prices that the slicer asks a backend for.

All are integers, so that every machine cuts a circuit in the same places and gets the same digest.
"""

from collections.abc import Mapping
from fractions import Fraction
from typing import Protocol

import numpy as np

from jst.backends.base import Estimate
from jst.circuit.program import Program
from jst.tensors import Array, Ints

Sizes = Ints
"""On the last axis, the quantities that a backend's work follows. They add up over a program."""

_POWERS_OF_TWO = 1 << np.arange(63)


def padded(counts: Ints) -> Ints:
    """Each count, rounded up to a power of two."""
    return _POWERS_OF_TWO[np.searchsorted(_POWERS_OF_TWO, counts)]


class Sketch(Protocol):
    """About the sizes of each of a program's `layers`, and those that are `shared` by all."""

    @property
    def layers(self) -> Mapping[str, Sizes]:
        """By layer. One that has no instruction gives zeros."""

    @property
    def shared(self) -> Sizes:
        """What every slice pays."""

    def checks(self, size: int) -> int:
        """The lookups that hold one more value to a range of `size`."""


class Costs(Protocol):
    """`public` is the sizes of one public element, and `most_memory` bounds any one slice."""

    public: Sizes
    most_memory: int

    def sketch(self, program: Program, share: Fraction) -> Sketch:
        """Quick sizes of `program`, in slices that each hold about `share` of it."""

    def sizes(self, program: Program) -> Sizes:
        """The exact sizes of a small program."""

    def checked(self, lookups: Array | int) -> Sizes:
        """The sizes of so many lookups, each of a new value."""

    def estimate(self, sizes: Sizes) -> Estimate:
        """What a slice would cost on this machine."""

    def effort(self, sizes: Sizes) -> Ints:
        """The core-nanoseconds of a slice, which do not depend on this machine."""

    def memory(self, sizes: Sizes) -> Ints:
        """The bytes that a slice needs at most."""
