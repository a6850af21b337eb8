"""Linear expressions over wires, as the rows of a sparse matrix.

scipy's matrices cannot hold field elements, so this is the little of them that is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jst.backends.groth16.poseidon import PRIME
from jst.circuit import integers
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
