"""The wires and rank-1 constraints of a lowered program.

Each constraint is A × B = C for linear expressions over the wires, which are kept as the rows of
a sparse matrix. scipy's matrices cannot hold field elements, so `Expressions` stands in for them.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from jst.backends.groth16.poseidon import PRIME
from jst.backends.r1cs.lowering import lower
from jst.backends.terms import PADDING, taps
from jst.circuit import integers
from jst.circuit import program as p
from jst.int64.movement import spelled_out
from jst.progress import track
from jst.tensors import Array, Ints, Shape

_WIRE_BITS = 32


@dataclass(frozen=True)
class Expressions:
    """Row r has `counts[r]` terms, in order of wire and none of them 0. Wire 0 holds 1."""

    counts: Ints
    wires: Ints
    coefficients: Array

    @classmethod
    def of_wires(cls, first: int, count: int) -> "Expressions":
        """One row for each of `count` wires in a run."""
        ones = np.ones(count, np.int64)
        return cls(ones, np.arange(first, first + count), ones)

    @classmethod
    def of_constants(cls, values: Array) -> "Expressions":
        """One row for each value."""
        flat = values.ravel()
        present = flat != 0
        return cls(present.astype(np.int64), np.zeros(present.sum(), np.int64), flat[present])

    @classmethod
    def joined(cls, parts: Sequence["Expressions"]) -> "Expressions":
        """The rows of all `parts`."""
        columns = zip(
            *((part.counts, part.wires, part.coefficients) for part in parts), strict=True
        )
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Ints) -> "Expressions":
        """The given rows."""
        counts = self.counts[rows.ravel()]
        terms = runs((np.cumsum(self.counts) - self.counts)[rows.ravel()], counts)
        return Expressions(counts, self.wires[terms], self.coefficients[terms])

    def broadcast(self, shape: Shape, target: Shape) -> "Expressions":
        """The rows, seen as a tensor of `shape`, repeated to fill `target`."""
        return self if shape == target else self.take(positions(shape, target))

    def sums(self, rows: Ints, weights: Array) -> "Expressions":
        """Row r of the result is Σ weights[r, k] × self[rows[r, k]]."""
        used = weights != 0
        taken = self.take(rows[used])
        scaled = integers.multiply(taken.coefficients, np.repeat(weights[used], taken.counts))
        keys = np.repeat(np.nonzero(used)[0], taken.counts) << _WIRE_BITS | taken.wires
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        (scaled,) = integers.widened(integers.peak(scaled) * rows.shape[1], scaled)
        totals = integers.reduced(integers.array(np.add.reduceat(scaled[order], firsts)), PRIME)
        keys, totals = keys[order[firsts]][totals != 0], totals[totals != 0]
        counts = np.bincount(keys >> _WIRE_BITS, minlength=len(rows))
        return Expressions(counts, keys & (1 << _WIRE_BITS) - 1, totals)


def positions(shape: Shape, target: Shape) -> Ints:
    """For each element of `target`, the flat position in `shape` that broadcasts to it."""
    return np.broadcast_to(np.arange(np.prod(shape, dtype=np.int64)).reshape(shape), target).ravel()


def runs(starts: Ints, counts: Ints, step: int = 1) -> Ints:
    """For each start, `count` numbers from it in steps of `step`, all in one array."""
    before = np.cumsum(counts) - counts
    return np.repeat(starts - step * before, counts) + step * np.arange(int(counts.sum()))


Constraints = tuple[Expressions, Expressions, Expressions]
"""A, B and C, with A × B = C in each row."""


def count(program: p.Program) -> dict[str, int]:
    """The number of constraints in the exported circuit, by layer."""
    return System(lower(program)).counts()


class System:
    """A lowered program as R1CS. Wire 0 holds 1; public, private and inner wires follow."""

    def __init__(self, lowered: p.Program) -> None:
        self.program = lowered
        instructions = lowered.instructions
        owners = [
            ref for ref, instruction in enumerate(instructions) if self._has_wires(instruction)
        ]
        rank: dict[type, int] = {p.Public: 0, p.Private: 1}
        self.owners = sorted(owners, key=lambda ref: rank.get(type(instructions[ref]), 2))
        """The tensors whose elements are wires, in the wires' order."""
        *firsts, self.wire_count = accumulate(map(self._size, self.owners), initial=1)
        self._first = dict(zip(self.owners, firsts, strict=True))

    def wires_of(self, kind: type) -> int:
        """The number of wires that instructions of one kind define."""
        instructions = self.program.instructions
        return sum(self._size(ref) for ref in self.owners if isinstance(instructions[ref], kind))

    def counts(self) -> dict[str, int]:
        """The number of constraints by layer."""
        counts: Counter[str] = Counter()
        for ref, layer in enumerate(self.program.layers):
            if (shape := self._constrained_shape(ref)) is not None:
                counts[layer] += math.prod(shape)
        return dict(counts)

    def constraints(self) -> Iterator[Constraints]:
        """The constraints, instruction by instruction. Expressions are kept only while needed."""
        last_read = self._last_reads()
        known: dict[p.Ref, Expressions] = {}
        for ref in track(range(len(self.program.instructions)), "Writing R1CS"):
            shape = self._constrained_shape(ref)
            if shape is not None or ref in last_read:
                instruction = self.program.instructions[ref]
                if isinstance(instruction, p.Definition):
                    known[ref] = self._expressions(ref, known)
                if shape is not None:
                    yield self._constraints(ref, shape, known)
                for operand in p.reads(instruction):
                    if last_read.get(operand) == ref:
                        known.pop(operand, None)

    def _size(self, ref: p.Ref) -> int:
        return math.prod(self.program.shape(ref))

    def _is_constant(self, ref: p.Ref) -> bool:
        return isinstance(self.program.instructions[ref], p.Constant)

    def _flat_values(self, ref: p.Ref) -> Array:
        instruction = self.program.instructions[ref]
        assert isinstance(instruction, p.Constant)
        return np.broadcast_to(integers.array(instruction.values), instruction.shape).ravel()

    def _has_wires(self, instruction: p.Instruction) -> bool:
        if isinstance(instruction, p.Product):
            return not self._is_constant(instruction.a) and not self._is_constant(instruction.b)
        return isinstance(instruction, p.Public | p.Private | p.Advice)

    def _constrained_shape(self, ref: p.Ref) -> Shape | None:
        """The shape of an instruction's constraints, if it has any."""
        instruction = self.program.instructions[ref]
        multiplies = isinstance(instruction, p.Product) and ref in self._first
        if multiplies or isinstance(instruction, p.Public | p.Assertion):
            return np.broadcast_shapes(*map(self.program.shape, p.reads(instruction)))
        return None

    def _last_reads(self) -> dict[p.Ref, p.Ref]:
        """For each tensor that a constraint depends on, the last instruction that needs it."""
        last: dict[p.Ref, p.Ref] = {}
        for ref, instruction in reversed(list(enumerate(self.program.instructions))):
            needed = ref in last and not isinstance(instruction, p.Advice)
            if needed or self._constrained_shape(ref) is not None:
                for operand in p.reads(instruction):
                    last.setdefault(operand, ref)
        return last

    def _expressions(self, ref: p.Ref, known: dict[p.Ref, Expressions]) -> Expressions:
        if ref in self._first:
            return Expressions.of_wires(self._first[ref], self._size(ref))
        match self.program.instructions[ref]:
            case p.Select(_, sources, route):
                indices = spelled_out(route.evaluate, list(map(self.program.shape, sources)))
                return Expressions.joined([known[source] for source in sources]).take(indices)
            case p.Combine(shape, terms, coefficients, offset):
                parts = [(known[term], self.program.shape(term)) for term in terms]
                one = Expressions.of_wires(0, 1), ()
                return _combined(shape, [*parts, one], [*coefficients, offset])
            case p.Product(_, form, a, b):
                i, j = taps(form, self.program.shape(a), self.program.shape(b))
                if self._is_constant(b):
                    return known[a].sums(i, self._flat_values(b)[j] * (i != PADDING))
                return known[b].sums(j, self._flat_values(a)[i] * (i != PADDING))
        return Expressions.of_constants(self._flat_values(ref))

    def _constraints(
        self, ref: p.Ref, shape: Shape, known: dict[p.Ref, Expressions]
    ) -> Constraints:
        instruction = self.program.instructions[ref]
        refs = p.reads(instruction) + [ref] * isinstance(instruction, p.Definition)
        sides = [known[side].broadcast(self.program.shape(side), shape) for side in refs]
        if isinstance(instruction, p.Public):
            parts = [(side, shape) for side in sides]
            sides = [_combined(shape, parts, [np.array(1), np.array(-1)])]
        zero = Expressions.of_constants(np.zeros(shape, np.int64))
        a, b, c = [zero, zero, *sides][-3:]
        return a, b, c


def _combined(
    shape: Shape, parts: list[tuple[Expressions, Shape]], coefficients: list[Array]
) -> Expressions:
    """Σ coefficient × part, broadcast to `shape`."""
    starts = accumulate((len(part) for part, _ in parts), initial=0)
    rows = [start + positions(own, shape) for (_, own), start in zip(parts, starts, strict=False)]
    weights = [np.broadcast_to(coefficient, shape).ravel() for coefficient in coefficients]
    everything = Expressions.joined([part for part, _ in parts])
    return everything.sums(np.stack(rows, 1), np.stack(weights, 1))
