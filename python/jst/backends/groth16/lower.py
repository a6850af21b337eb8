"""Extends a program with the advice that lookups need: limbs of ranges, and multiplicities.

A range becomes y = Σ weight × limb, with each limb looked up in a table 0, 1, 2, … The `size` of
a range is the number of its values. A lookup costs one constraint, and so do a bit, each row of a
table and each table as a whole. So wider tables need fewer limbs but cost more themselves, and a
local search chooses their widths for the whole program.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from jst.backends.base import SHARED
from jst.backends.groth16.poseidon import PRIME
from jst.circuit import integers
from jst.circuit.builder import Builder, Wire
from jst.circuit.program import Advice, AssertRange, AssertTable, Program, Ref
from jst.errors import ModelError
from jst.tensors import Array

_WIDTHS = range(2, 23)
_STARTS = 3


@dataclass(frozen=True, eq=False)
class TalliedTable:
    """A table's rows, the assertions that look it up, and how often each row is met."""

    rows: Array
    lookups: list[Ref]
    multiplicities: Ref


@dataclass(frozen=True, eq=False)
class Lowered:
    """The original instructions under their own refs, then others that imply every AssertRange."""

    program: Program
    tables: list[TalliedTable]


def lower(program: Program) -> Lowered:
    """Split every range into lookups in tables that are chosen for the whole program."""
    builder = Builder(program.field)
    ranges: list[tuple[AssertRange, str]] = []
    demand: Counter[int] = Counter()
    for instruction, layer in zip(program.instructions, program.layers, strict=True):
        builder.layer = layer
        builder.emit(instruction)
        if isinstance(instruction, AssertRange):
            ranges.append((instruction, layer))
            demand[_size(instruction, layer)] += math.prod(program.shape(instruction.x))
    checker = _RangeChecker(builder, choose_tables(demand))
    for instruction, layer in ranges:
        builder.layer = layer
        checker.check(builder.wire(instruction.x) - instruction.low, _size(instruction, layer))
    tables = _tally(builder)
    return Lowered(builder.finish(), tables)


def _size(instruction: AssertRange, layer: str) -> int:
    size = instruction.high - instruction.low + 1
    if not 0 < size <= PRIME:
        raise ModelError(f"A range of '{layer}' is empty, or wider than the field.")
    return size


def _tally(builder: Builder) -> list[TalliedTable]:
    """Gather the lookups of equal tables, and add the advice that counts them."""
    contents: dict[int, object] = {}
    groups: dict[object, tuple[Array, dict[Ref, Ref]]] = {}
    for ref, instruction in enumerate(builder.instructions):
        if isinstance(instruction, AssertTable):
            if id(instruction.table) not in contents:
                contents[id(instruction.table)] = integers.content(instruction.table)
            _, queries = groups.setdefault(contents[id(instruction.table)], (instruction.table, {}))
            queries[ref] = instruction.x
    builder.layer = SHARED
    tables = []
    for rows, queries in groups.values():
        advice = Advice((len(rows),), "tally/1", tuple(queries.values()), (rows,))
        tables.append(TalliedTable(rows, list(queries), builder.emit(advice)))
    return tables


@dataclass(frozen=True)
class Split:
    """y = Σ weight × limb + rest, for `limbs` of (weight, size) and a rest of size `rest`.

    The largest such sum is the range's size − 1, and no smaller value is left out.
    """

    limbs: tuple[tuple[int, int], ...]
    rest: int


class RangeTables:
    """Range tables of 2^width rows, and the cheapest way to check any range with them."""

    def __init__(self, widths: frozenset[int], own: frozenset[int] = frozenset()) -> None:
        self.widths = widths
        self.sizes = frozenset(1 << width for width in widths) | own
        self._widest = max(widths, default=1)
        self._best: list[tuple[int, int]] = [(0, 0)]

    def cost(self, size: int) -> int:
        """The constraints that one value of this size takes, if it has no table of its own."""
        bits = size.bit_length() - 1
        if size == 1 << bits:
            return self._power(bits)[0] or 1
        return 2 if bits < self._widest else 1 + self._power(bits)[0]

    def covering(self, size: int) -> int:
        """The smallest table that holds `size` values."""
        return min(rows for rows in self.sizes if rows >= size)

    def split(self, size: int) -> Split:
        """Limbs that are each a bit, a table's size, or smaller than a table."""
        bits = size.bit_length() - 1
        if size in self.sizes or size <= 2 or (size != 1 << bits and bits < self._widest):
            return Split((), size)
        limbs = [(size - (1 << bits), 2)] if size != 1 << bits else []
        widths: list[int] = []
        while sum(widths) < bits:
            widths.append(self._power(bits - sum(widths))[1])
        # A limb without a table is read twice, so the rest, which may be a long sum, is not one.
        widths.sort(key=lambda width: width in self.widths or width == 1)
        for width in widths[:-1]:
            bits -= width
            limbs.append((1 << bits, 1 << width))
        return Split(tuple(limbs), 1 << bits)

    def _power(self, bits: int) -> tuple[int, int]:
        """The cost of 2^bits values, and the width of one limb that reaches it."""
        for total in range(len(self._best), bits + 1):
            options = [(1 + self._best[total - w][0], w) for w in (1, *self.widths) if w <= total]
            self._best.append(min([*options, (2, total)] if total < self._widest else options))
        return self._best[bits]


def choose_tables(demand: Mapping[int, int]) -> RangeTables:
    """Search for the tables that check `demand` (how many values of each size) most cheaply."""
    costs: dict[frozenset[int], int] = {}

    def total(widths: frozenset[int]) -> tuple[int, list[int]]:
        if widths not in costs:
            tables = RangeTables(widths)
            checks = (min(n * tables.cost(size), n + size + 1) for size, n in demand.items())
            costs[widths] = sum(checks) + sum(size + 1 for size in tables.sizes)
        return costs[widths], sorted(widths)

    def descend(widths: frozenset[int]) -> frozenset[int]:
        while (better := min(_neighbours(widths), key=total)) != widths:
            widths = better
        return widths

    starts = sorted((frozenset([width]) for width in _WIDTHS), key=total)[:_STARTS]
    shared = RangeTables(min(map(descend, starts), key=total))
    own = (size for size, n in demand.items() if n + size + 1 < n * shared.cost(size))
    return RangeTables(shared.widths, frozenset(own))


def _neighbours(widths: frozenset[int]) -> Iterator[frozenset[int]]:
    """The set itself, and the sets with one width added, dropped or exchanged."""
    for kept in (widths, *(widths - {width} for width in widths)):
        yield kept
        yield from (kept | {width} for width in _WIDTHS)


class _RangeChecker:
    """Asserts 0 ≤ y < size.

    The limbs and the rest are each held to a range, and y is their weighted sum by construction.
    That sum cannot pass size − 1, so it does not wrap the field either.
    """

    def __init__(self, builder: Builder, tables: RangeTables) -> None:
        self._builder = builder
        self._tables = tables
        self._rows = {size: np.arange(size).reshape(-1, 1) for size in tables.sizes}

    def check(self, y: Wire, size: int) -> None:
        split = self._tables.split(size)
        for weight, limb_size in split.limbs:
            limb = self._builder.advice("digit/1", y.shape, [y], weight, limb_size - 1)
            self._check_small(limb, limb_size)
            y = y - limb * weight
        self._check_small(y, split.rest)

    def _check_small(self, y: Wire, size: int) -> None:
        """A range without a table of its own is where two shifted copies of a larger one meet."""
        if size <= 2:
            self._builder.assert_range(y, 0, size - 1)
            return
        rows = self._tables.covering(size)
        column = y[..., None]
        for shift in sorted({0, rows - size}):
            self._builder.emit(AssertTable((column + shift).ref, self._rows[rows]))
