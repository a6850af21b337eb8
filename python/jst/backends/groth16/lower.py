"""Extends a program with the advice that lookups need: limbs of ranges, and multiplicities."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from jst.backends.base import SHARED
from jst.backends.groth16.limbs import RangeTables, choose_tables
from jst.backends.groth16.poseidon import PRIME
from jst.circuit import integers
from jst.circuit.builder import Builder, Wire
from jst.circuit.program import Advice, AssertRange, AssertTable, Program, Ref
from jst.errors import ModelError
from jst.tensors import Array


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
