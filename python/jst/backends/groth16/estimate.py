"""What setup and proving will cost, from the sizes that gnark's work follows.

Each cost is linear in the points of the FFT domain (the constraints, rounded up to a power of
two), the wires, the quotients (values as wide as the field) and the terms.
"""

import math
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np

from jst.backends.base import Commitments, Estimate
from jst.backends.costs import Sizes, padded
from jst.backends.groth16.arguments import GAP_BITS, Fixed, cheaper_strategy
from jst.backends.groth16.flatten import flatten
from jst.backends.groth16.lower import RangeTables, choose_tables, lower
from jst.backends.groth16.system import Kind, System
from jst.backends.process import speedup
from jst.circuit import program as p
from jst.tensors import Array, Ints

# The columns are what it costs to have a circuit at all, and then each point of the domain, wire,
# quotient and term. Times are core-nanoseconds on a current x86-64 server.
_NANOSECONDS = np.array(
    [
        [400_000_000, 0, 1_000, 0, 170],  # setup, on one core: building and writing constraints
        [0, 3_000, 11_000, 0, 40],  # setup, on all cores
        [600_000_000, 12_000, 2_000, 14_000, 30],  # a proof
    ]
)
_BYTES = np.array(
    [
        [60_000_000, 300, 760, 0, 20],  # setup
        [120_000_000, 450, 450, 0, 18],  # a proof
        [2_000, 64, 240, 0, 5],  # the keys
    ]
)

# Short sums are not followed: each constraint is taken to hold a few terms.
_CONSTRAINT: Sizes = np.array([1, 0, 0, 5])
_WIRE: Sizes = np.array([0, 1, 0, 0])
_QUOTIENT: Sizes = np.array([0, 0, 1, 0])
_TERM: Sizes = np.array([0, 0, 0, 1])
_PRODUCT = _CONSTRAINT + _WIRE
_LOOKUP = _PRODUCT + _QUOTIENT
_USUAL_WIDTH = 6
"""A table this narrow costs next to nothing, so it would be added if it helped."""


def sizes_of(system: System) -> Sizes:
    """The constraints, wires, quotients and terms of `system`."""
    sizes = np.bincount(
        [step.kind for step in system.steps], [step.size for step in system.steps], len(Kind)
    ).astype(np.int64)
    wires = sizes[[Kind.SECRET, Kind.PRODUCT, Kind.QUOTIENT, Kind.PIN]].sum()
    return np.array([sum(system.count().values()), wires, sizes[Kind.QUOTIENT], system.terms])


class GnarkCosts:
    """Sizes are constraints, wires, quotients and terms."""

    public = _CONSTRAINT
    most_memory = 128 * 10**9
    """Keeps a slice well inside the field's FFT domain and the number of cells that Go reads."""
    commitments: Commitments | None = None

    def sketch(self, program: p.Program, share: Fraction) -> "Sketch":
        return Sketch(program, share)

    def sizes(self, program: p.Program) -> Sizes:
        return sizes_of(flatten(lower(program)))

    def checked(self, lookups: Array | int) -> Sizes:
        return np.multiply.outer(lookups, _LOOKUP + _WIRE)

    def estimate(self, sizes: Sizes) -> Estimate:
        serial, parallel, prove = (_predict(sizes, _NANOSECONDS) / 1e9).tolist()
        speed = speedup()
        return Estimate(serial + parallel / speed, prove / speed, *_predict(sizes, _BYTES).tolist())

    def effort(self, sizes: Sizes) -> Ints:
        return np.asarray(_predict(sizes, _NANOSECONDS).sum(-1))

    def memory(self, sizes: Sizes) -> Ints:
        return np.asarray(_predict(sizes, _BYTES[:2]).max(-1))


def _predict(sizes: Sizes, prices: Ints) -> Ints:
    domain = padded(sizes[..., :1])
    columns = np.concatenate([np.ones_like(domain), domain, sizes[..., 1:]], -1)
    return np.asarray(columns @ prices.T)


class Sketch:
    """The sizes of each of a program's `layers`, and those that are `shared` by all.

    They come from the shapes of its instructions alone, so they are close, and quick at any size.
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
                return self._size(x) * (self.checks(high - low + 1) * (_LOOKUP + _WIRE) - _WIRE)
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
