"""A program's sizes from the shapes of its instructions alone: close, and quick at any size."""

import math
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np

from jst.backends.costs import Sizes
from jst.backends.groth16.challenges import GAP_BITS
from jst.backends.groth16.estimate import effort, estimate, memory, sizes_of
from jst.backends.groth16.flatten import flatten
from jst.backends.groth16.limbs import RangeTables, choose_tables
from jst.backends.groth16.lower import lower
from jst.backends.groth16.strategy import Fixed, cheaper_strategy
from jst.circuit import program as p
from jst.tensors import Array

# Short sums are not followed: each constraint is taken to hold a few terms.
_CONSTRAINT: Sizes = np.array([1, 0, 0, 5])
_WIRE: Sizes = np.array([0, 1, 0, 0])
_QUOTIENT: Sizes = np.array([0, 0, 1, 0])
_TERM: Sizes = np.array([0, 0, 0, 1])
_PRODUCT = _CONSTRAINT + _WIRE
_LOOKUP = _PRODUCT + _QUOTIENT
_USUAL_WIDTH = 6
"""A table this narrow costs next to nothing, so it would be added if it helped."""


class Sketch:
    """The sizes of each of a program's `layers`, and those that are `shared` by all.

    Range tables are chosen as for a circuit that holds the given `share` of the program.
    """

    def __init__(self, program: p.Program, share: Fraction) -> None:
        self._program = program
        demand: Counter[int] = Counter()
        for each in program.instructions:
            if isinstance(each, p.AssertRange):
                demand[each.high - each.low + 1] += self._size(each.x)
        self._tables = choose_tables({size: math.ceil(n * share) for size, n in demand.items()})
        widths = {_USUAL_WIDTH, *(size.bit_length() - 1 for size in self._tables.sizes)}
        self._further = RangeTables(frozenset(widths))
        self._seen: set[int] = set()
        self.shared: Sizes = sum(self._tables.sizes) * (_LOOKUP + _WIRE) + GAP_BITS * _PRODUCT
        self.layers: dict[str, Sizes] = defaultdict(lambda: np.zeros(4, np.int64))
        for instruction, layer in zip(program.instructions, program.layers, strict=True):
            self.layers[layer] += self._sizes(instruction)

    def checks(self, size: int) -> int:
        """The lookups that hold a value to a range of `size`, in the program or added to it."""
        if size in self._tables.sizes:
            return 1
        return min(self._tables.cost(size), self._further.cost(size))

    def _sizes(self, instruction: p.Instruction) -> Sizes:
        match instruction:
            case p.Advice(shape):
                return math.prod(shape) * _WIRE
            case p.Public(_, _, x) | p.AssertZero(x):
                return self._size(x) * _CONSTRAINT
            case p.AssertRange(x, low, high):
                return self._size(x) * (_checked(self.checks(high - low + 1)) - _WIRE)
            case p.AssertTable(x, table):
                rows = 0 if id(table) in self._seen else len(table)
                self._seen.add(id(table))
                queries = self._size(x) // table.shape[1]
                held = rows * (_LOOKUP + _WIRE) + rows * table.shape[1] * _TERM
                return np.asarray(self._size(x) * _PRODUCT + queries * _QUOTIENT + held)
            case p.Product(shape, form, a, b):
                return self._bilinear(form, a, b, math.prod(shape), asserted=False)
            case p.AssertBilinear(form, a, b, c):
                return self._bilinear(form, a, b, self._size(c), asserted=True)
        return np.zeros(4, np.int64)

    def _bilinear(
        self, form: p.BilinearForm, a: p.Ref, b: p.Ref, size: int, asserted: bool
    ) -> Sizes:
        left, right = (isinstance(self._program.instructions[x], p.Constant) for x in (a, b))
        fixed: Fixed = "b" if right else "a" if left else None
        if isinstance(form, p.Elementwise):
            return size * (_CONSTRAINT if asserted else _TERM if fixed else _PRODUCT)
        strategy = cheaper_strategy(form, self._program.shape(a), self._program.shape(b), fixed)
        results = size * (strategy.challenge and not asserted)
        return strategy.constraints * _PRODUCT + strategy.terms * _TERM + results * _WIRE

    def _size(self, ref: p.Ref) -> int:
        return math.prod(self._program.shape(ref))


def _checked(lookups: Array | int) -> Sizes:
    """The sizes of so many lookups, with a wire each for the value or one of its limbs."""
    return np.multiply.outer(lookups, _LOOKUP + _WIRE)


class GnarkCosts:
    """Sizes are constraints, wires, quotients and terms."""

    public = _CONSTRAINT
    most_memory = 128 * 10**9
    """Keeps a slice well inside the field's FFT domain and the number of cells that Go reads."""
    sketch, estimate = Sketch, staticmethod(estimate)
    checked, effort, memory = staticmethod(_checked), staticmethod(effort), staticmethod(memory)

    def sizes(self, program: p.Program) -> Sizes:
        return sizes_of(flatten(lower(program)))
