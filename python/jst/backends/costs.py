"""The prices that the slicer asks a backend for."""

from collections.abc import Mapping
from typing import Protocol

from jst.circuit.program import Program
from jst.tensors import Array, Reals

Sizes = Reals
"""On the last axis, the quantities that a backend's work follows. They add up over a program."""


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
    most_memory: float

    def sketch(self, program: Program, share: float) -> Sketch:
        """Quick sizes of `program`, in slices that each hold about `share` of it."""

    def sizes(self, program: Program) -> Sizes:
        """The exact sizes of a small program."""

    def checked(self, lookups: Array | int) -> Sizes:
        """The sizes of so many lookups, each of a new value."""

    def effort(self, sizes: Sizes) -> Reals:
        """The core-seconds of a slice, which do not depend on this machine."""

    def memory(self, sizes: Sizes) -> Reals:
        """The bytes that a slice needs at most."""
