"""The tables in which a program's ranges are looked up, chosen for the least work in all.

For any base c up to half of S, the integers below S are just the sums low + c·high with high below
S // c and low below c + S mod c. So a range is split into two exact ones, and `high` may be split
again. Only `high` needs a cell: `low` is what is left of the value.

A Relu or a Max asserts a·b = 0 and that a + b lies from 0 to M. Those pairs are just the ones for
which (a − b, a) is a row (k, max(k, 0)) with |k| ≤ M. So where enough values pay for that table's
rows, one lookup stands for the product and for all limbs of the range.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jst.circuit import program as p
from jst.circuit.wrap.bounds import Sum
from jst.tensors import Array

_BASES = [1 << bits for bits in range(4, 23)]
_PRODUCT, _ROW, _LIMB = 1, 2, 3
"""The prover's work for a product, a table's row, and one more cell with its lookup."""
_TENSOR = 100
"""A tensor costs as much as so many more elements would."""


@dataclass(frozen=True)
class Limbs:
    """The limbs' tables by size, lowest first. Each limb weighs `base` times the one before."""

    base: int
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class RangePlan:
    """The `limbs` of each size of range, and the ranges that are looked up as `signs` instead.

    `signs` maps the place of such a range to that of the zero product which it includes.
    """

    limbs: dict[int, Limbs]
    signs: dict[int, int]


def plan_ranges(program: p.Program) -> RangePlan:
    """Each size gets a table of signs if that lowers the work of all ranges together."""
    values, signed = Counter[int](), Counter[int]()
    sizes, pairs = dict[int, int](), _sign_pairs(program)
    for place, instruction in enumerate(program.instructions):
        if type(instruction) is p.AssertRange:
            size = sizes[place] = instruction.high - instruction.low + 1
            count = math.prod(program.shape(instruction.x))
            values[size] += count + _TENSOR
            signed[size] += (count + _TENSOR) * (place in pairs)
    (work, limbs), chosen = _plan_limbs(values), set[int]()
    for size, count in signed.most_common():
        if count and size <= _BASES[-1]:
            rest = values - Counter({size: count})
            less, others = _plan_limbs(rest)
            if less + count * (_LIMB - _PRODUCT) + 2 * size * _ROW < work:
                work, limbs, values = less, others, rest
                chosen.add(size)
    return RangePlan(limbs, {place: pairs[place] for place in pairs if sizes[place] in chosen})


def sign_rows(most: int) -> Array:
    """The rows (k, max(k, 0)) for |k| up to `most`."""
    keys = np.arange(-most, most + 1, dtype=np.int32)
    return np.column_stack([keys, np.maximum(keys, 0)])


def split(size: int, base: int) -> Limbs:
    """The limbs of the integers below `size`."""
    sizes = []
    while size >= 2 * base:
        sizes.append(base + size % base)
        size //= base
    return Limbs(base, (*sizes, size))


def cheapest(size: int, count: int, tables: set[int]) -> Limbs:
    """The limbs for `count` values, given the sizes of the `tables` that are paid for."""

    def work(limbs: Limbs) -> int:
        return count * len(limbs.sizes) * _LIMB + sum(set(limbs.sizes) - tables) * _ROW

    return min((split(size, base) for base in _BASES), key=work)


def _plan_limbs(values: Mapping[int, int]) -> tuple[int, dict[int, Limbs]]:
    """The work and the limbs for so many `values` of each size. The most values choose first."""
    plan: dict[int, Limbs] = {}
    tables: set[int] = set()
    for size, count in Counter(values).most_common():
        plan[size] = cheapest(size, count, tables)
        tables.update(plan[size].sizes)
    lookups = sum(count * len(plan[size].sizes) for size, count in values.items())
    return lookups * _LIMB + sum(tables) * _ROW, plan


def _sign_pairs(program: p.Program) -> dict[int, int]:
    """The place of each range of a + b from 0, with that of the a·b = 0 asserted just before."""
    instructions, pairs = program.instructions, {}
    places = [place for place, each in enumerate(instructions) if isinstance(each, p.Assertion)]
    for before, place in pairwise(places):
        match instructions[before], instructions[place]:
            case p.AssertBilinear(p.Elementwise(), a, b, c), p.AssertRange(x, 0) as check:
                zero = instructions[c]
                total, *parts = (Sum.of(ref, instructions[ref]) for ref in (x, a, b))
                alike = program.shape(x) == program.shape(a) == program.shape(b)
                if (
                    type(check) is p.AssertRange
                    and alike
                    and isinstance(zero, p.Constant)
                    and not zero.values.any()
                    and total.is_sum_of(*parts)
                ):
                    pairs[place] = before
    return pairs
