"""Exact ranges from tables of moderate size.

For any base c up to half of S, the integers below S are just the sums low + c·high with high below
S // c and low below c + S mod c. So a range is split into two exact ones, and `high` may be split
again. Only `high` needs a cell: `low` is what is left of the value.
"""

import math
from collections import Counter
from dataclasses import dataclass

from jst.circuit.program import AssertRange, Program

_BASES = [1 << bits for bits in range(4, 23)]
_ROW, _LIMB = 2, 3
"""The prover's work for a table's row, and for one more cell with its lookup."""
_TENSOR = 100
"""A tensor costs as much as so many more elements would."""


@dataclass(frozen=True)
class Limbs:
    """The limbs' tables by size, lowest first. Each limb weighs `base` times the one before."""

    base: int
    sizes: tuple[int, ...]


def split(size: int, base: int) -> Limbs:
    """The limbs of the integers below `size`."""
    sizes = []
    while size >= 2 * base:
        sizes.append(base + size % base)
        size //= base
    return Limbs(base, (*sizes, size))


def plan_limbs(program: Program) -> dict[int, Limbs]:
    """The cheapest limbs for each size of range. Those with the most values choose tables first."""
    values: Counter[int] = Counter()
    for instruction in program.instructions:
        if isinstance(instruction, AssertRange):
            count = math.prod(program.shape(instruction.x))
            values[instruction.high - instruction.low + 1] += count + _TENSOR
    plan: dict[int, Limbs] = {}
    tables: set[int] = set()
    for size, count in values.most_common():
        plan[size] = cheapest(size, count, tables)
        tables.update(plan[size].sizes)
    return plan


def cheapest(size: int, count: int, tables: set[int]) -> Limbs:
    """The limbs for `count` values, given the sizes of the `tables` that are paid for."""

    def work(limbs: Limbs) -> int:
        return count * len(limbs.sizes) * _LIMB + sum(set(limbs.sizes) - tables) * _ROW

    return min((split(size, base) for base in _BASES), key=work)
