"""Gives a wire of its own to each sum whose copies would cost more than a constraint does.

Sums are free in constraints, but every reader holds a copy of their terms, and one convolution
straight after another would multiply their lengths.
"""

import numpy as np

from jst.backends.groth16.system import ZERO, Cells, Kind, Step, System
from jst.tensors import Array

TERMS_PER_CONSTRAINT = 2000
"""So many terms take about the memory and the time of one constraint, over setup and a proof."""


def pin_long_sums(system: System) -> None:
    """Insert the pins, and estimate the terms that remain."""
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
