"""The flat constraint system that Go reads: steps over numbered cells, with no shapes.

Here a tensor is an array of cell numbers, so moving and broadcasting it is plain numpy.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from jst.backends.base import SHARED
from jst.errors import ModelError
from jst.tensors import Array, Shape

Cells = NDArray[np.int32]

ZERO, ONE, CHALLENGE = (np.array(cell, np.int32) for cell in range(3))
MAX_CELLS = 1 << 30


class Kind(IntEnum):
    """What a step does, numbered as in circuits/groth16/program."""

    SECRET = 0
    LINEAR = 1
    PRODUCT = 2
    QUOTIENT = 3
    ASSERT = 4
    PUBLIC = 5
    PIN = 6


@dataclass(frozen=True, eq=False)
class Step:
    """One step, elementwise over `shape`, to which its operands broadcast.

    A linear step has one operand and `weights`, both with a further axis that it sums over.
    """

    kind: Kind
    layer: str
    first: int
    shape: Shape
    operands: tuple[Cells, ...] = ()
    weights: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def defined(self) -> slice:
        """The cells that it defines."""
        return slice(self.first, self.first + (self.size if self.kind <= Kind.QUOTIENT else 0))

    @property
    def constraints(self) -> int:
        """What it costs."""
        return self.size if self.kind > Kind.LINEAR else 0

    def rows(self, array: Array) -> Cells:
        """For each element of a linear step, the row of its operand or weights that it reads."""
        numbers = np.arange(array.size // array.shape[-1], dtype=np.int32)
        return np.broadcast_to(numbers.reshape(array.shape[:-1]), self.shape)


class System:
    """Collects steps. `supplied` names the program's tensors that make up the witness."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.supplied: list[int] = []
        self.cells = 3
        self.layer = SHARED
        self.terms = 0
        """About how many terms all constraints have together."""

    def secret(self, shape: Shape) -> Cells:
        """Values that the prover supplies, and commits to before the challenge is drawn."""
        return self._add(Kind.SECRET, shape)

    def dot(self, cells: Cells, weights: Array) -> Cells:
        """(cells × weights).sum(-1), broadcast, for constant weights."""
        shape = np.broadcast_shapes(cells.shape, weights.shape)
        if not shape[-1]:
            return np.broadcast_to(ZERO, shape[:-1])
        cells, weights = (np.broadcast_to(x, (*x.shape[:-1], shape[-1])) for x in (cells, weights))
        return self._add(Kind.LINEAR, shape[:-1], (cells,), weights=weights)

    def sum(self, cells: Cells) -> Cells:
        """The sum over the last axis."""
        return cells[..., 0] if cells.shape[-1] == 1 else self.dot(cells, np.ones(1, np.int64))

    def subtract(self, a: Cells, b: Cells) -> Cells:
        """a − b."""
        return self.dot(stack(a, b), np.array([1, -1]))

    def multiply(self, a: Cells, b: Cells) -> Cells:
        """a × b."""
        return self.elementwise(Kind.PRODUCT, a, b)

    def assert_product(self, a: Cells, b: Cells, c: Cells) -> None:
        """a × b = c."""
        self.elementwise(Kind.ASSERT, a, b, c)

    def assert_zero(self, x: Cells) -> None:
        """x = 0."""
        self.assert_product(ZERO, ZERO, x)

    def elementwise(self, kind: Kind, *operands: Cells) -> Cells:
        """A step that costs a constraint for each element of its broadcast operands."""
        return self._add(kind, np.broadcast_shapes(*(x.shape for x in operands)), operands)

    def count(self) -> dict[str, int]:
        """The constraints of each layer. Go adds one of its own, to hide the commitment."""
        counts: Counter[str] = Counter()
        for step in self.steps:
            counts[step.layer] += step.constraints
        shared = counts.pop(SHARED, 0) + 1
        return {**+counts, SHARED: shared}

    def _add(
        self, kind: Kind, shape: Shape, operands: tuple[Cells, ...] = (), **weights: Array
    ) -> Cells:
        step = Step(kind, self.layer, self.cells, shape, operands, **weights)
        self.cells = step.defined.stop
        if self.cells > MAX_CELLS:
            raise ModelError(
                f"At '{self.layer}' the circuit passes {MAX_CELLS:,} values, too many to prove.",
                "Use a smaller input, or end the model earlier with --cut-at.",
            )
        if step.size:
            self.steps.append(step)
        cells = np.arange(step.first, self.cells, dtype=np.int32)
        return cells.reshape(shape) if kind <= Kind.QUOTIENT else cells


def stack(*arrays: Array) -> Array:
    """The arrays, broadcast, side by side on a new last axis."""
    return np.stack(np.broadcast_arrays(*arrays), axis=-1)
