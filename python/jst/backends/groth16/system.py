"""The flat constraint system that Go reads, and its bytes: steps over numbered cells.

Here a tensor is an array of cell numbers, so moving and broadcasting it is plain numpy.
"""

import math
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from jst.backends.base import SHARED
from jst.backends.groth16.poseidon import encode_elements
from jst.circuit.program import Ref
from jst.circuit.solve import Values
from jst.errors import ModelError
from jst.tensors import Array, Shape

Cells = NDArray[np.int32]

ZERO, ONE, CHALLENGE = (np.array(cell, np.int32) for cell in range(3))
MAX_CELLS = 1 << 30

TERMS_PER_CONSTRAINT = 2000
"""So many terms take about the memory and the time of one constraint, over setup and a proof."""

VERSION = 1
_MAGIC = b"jst-r1cs"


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


def pin_long_sums(system: System) -> None:
    """Give a wire to each sum whose copies would cost more than a constraint, and count the terms.

    Sums are free in constraints, but every reader holds a copy of their terms, and one convolution
    straight after another would multiply their lengths.
    """
    reads, lengths = _reads(system), _Lengths(system)
    steps = []
    for step in system.steps:
        steps.append(step)
        if step.kind == Kind.LINEAR:
            cells = lengths.too_long(step, copies=np.maximum(reads[step.defined] - 1, 0))
            if cells.size:
                steps.append(Step(Kind.PIN, step.layer, step.defined.stop, cells.shape, (cells,)))
                system.terms += int(lengths.of[cells].sum())
                lengths.pin(cells)
        else:
            for cells in step.operands:
                system.terms += int(lengths.of[cells].sum()) * (step.size // cells.size)
    system.steps = steps


def _reads(system: System) -> Array:
    """How often each cell is read directly."""
    reads = np.zeros(system.cells, np.float64)
    for step in system.steps:
        depth = step.weights.shape[-1] if step.kind == Kind.LINEAR else 1
        for cells in step.operands:
            np.add.at(reads, cells.ravel(), step.size * depth / cells.size)
    return reads


class _Lengths:
    """Estimates how many terms each cell has."""

    def __init__(self, system: System) -> None:
        self.of = np.ones(system.cells, np.int64)
        self.of[ZERO] = 0
        self._sums: list[Step] = []
        self._owner = np.full(system.cells, -1, np.int32)

    def too_long(self, step: Step, copies: Array) -> Cells:
        """Measure a linear step, and return its cells that are worth a wire."""
        self._owner[step.defined] = len(self._sums)
        self._sums.append(step)
        length = self.of[step.defined]
        length[:] = np.broadcast_to(self.of[step.operands[0]].sum(-1), step.shape).ravel()
        if ((length - 1) * copies).max() > TERMS_PER_CONSTRAINT:
            # Parts may share wires, as in a hash. The longest cell stands for the others.
            np.minimum(length, self._wires(step.first + int(length.argmax())), out=length)
        worth = (length - 1) * copies > TERMS_PER_CONSTRAINT
        return step.first + np.flatnonzero(worth).astype(np.int32)

    def pin(self, cells: Cells) -> None:
        self.of[cells] = 1
        self._owner[cells] = -1

    def _wires(self, cell: int) -> int:
        """The number of distinct wires in one cell."""
        cells = np.array([cell])
        while (latest := self._owner[cells].max()) >= 0:
            step, chosen = self._sums[latest], self._owner[cells] == latest
            (operand,) = step.operands
            parts = np.broadcast_to(operand, (1, *step.shape, operand.shape[-1]))
            places = np.unravel_index(cells[chosen] - step.first, parts.shape[:-1])
            cells = np.union1d(cells[~chosen], parts[places])
        return len(cells)


def encode_system(system: System) -> Iterator[bytes]:
    """The system's file, piece by piece. Equal systems give equal bytes on any machine."""
    yield _MAGIC + struct.pack("<II", VERSION, len(system.steps))
    for step in system.steps:
        yield struct.pack("<II", step.kind, step.size)
        if step.kind == Kind.LINEAR:
            yield from _linear(step)
        else:
            yield from (_numbers(np.broadcast_to(cells, step.shape)) for cells in step.operands)


def encode_witness(publics: Sequence[int], values: Values, supplied: Sequence[Ref]) -> bytes:
    """The public values, then the tensors that the prover supplies."""
    return b"".join([encode_elements(publics), *(_values(values[ref]) for ref in supplied)])


def _linear(step: Step) -> Iterator[bytes]:
    (cells,) = step.operands
    yield struct.pack("<II", cells.shape[-1], cells.size)
    yield _numbers(cells)
    yield _values(step.weights)
    yield _numbers(step.rows(cells))
    yield _numbers(step.rows(step.weights))


def _numbers(array: Array) -> bytes:
    return array.astype("<u4").tobytes()


def _values(array: Array) -> bytes:
    if array.dtype == object:
        return encode_elements(array.ravel().tolist())
    return struct.pack("<II", array.size, 8) + array.astype("<i8").tobytes()
