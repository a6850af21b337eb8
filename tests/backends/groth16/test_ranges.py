"""Ranges and tables: exact in the plan, and in the real prover."""

import itertools
import random

import numpy as np
import pytest

from jst.backends.base import SHARED
from jst.backends.groth16 import count
from jst.backends.groth16.lower import RangeTables, choose_tables
from jst.backends.groth16.poseidon import BN254, PRIME
from jst.circuit.builder import Builder
from jst.circuit.program import AssertRange
from tests.backends.groth16.helpers import RealProver

RANGES = [(0, 0), (4, 5), (-1, 1), (0, 15), (-7, 3), (-100, 923), (3, 5000), (-(2**40), 2**41 + 17)]
RANGES += [(-(2**63), 2**63 - 1), (0, 2**200 + 12345)]


@pytest.mark.parametrize("widths", [(), (2,), (3,), (2, 5), (4, 6)])
def test_limbs_reach_every_value_of_a_range_and_no_other(widths):
    tables = RangeTables(frozenset(widths))
    for size in range(1, 300):
        split = tables.split(size)
        reached = set(range(split.rest))
        for weight, limb in split.limbs:
            reached = {value + weight * digit for value in reached for digit in range(limb)}
        assert reached == set(range(size))
        parts = [split.rest, *(limb for _, limb in split.limbs)]
        assert tables.cost(size) == sum(1 if n <= 2 or n in tables.sizes else 2 for n in parts)


def test_the_search_finds_tables_as_good_as_any_three():
    def total(tables, demand):
        checks = (n if s in tables.sizes else n * tables.cost(s) for s, n in demand.items())
        return sum(checks) + sum(size + 1 for size in tables.sizes)

    generator = random.Random(0)
    for _ in range(5):
        demand = {2 ** generator.randint(8, 30): generator.randint(10, 40000) for _ in range(6)}
        triples = itertools.combinations_with_replacement(range(5, 18), 3)
        best = min(total(RangeTables(frozenset(widths)), demand) for widths in triples)
        assert total(choose_tables(demand), demand) <= best * 1.01


def test_a_lookup_and_a_row_each_cost_one_constraint():
    builder = Builder(BN254)
    builder.layer = "a"
    builder.assert_range(builder.private("x", (5000,)), -100, 199)
    builder.layer = "b"
    builder.assert_range(builder.private("y", (3000,)), 1, 300)
    assert count(builder.finish()) == {"a": 5000, "b": 3000, SHARED: 300 + 1 + 1}


@pytest.fixture(scope="module")
def ranges():
    builder = Builder(BN254)
    for index, (low, high) in enumerate(RANGES):
        builder.emit(AssertRange(builder.private(str(index), (3,)).ref, low, high))
    with RealProver(builder.finish()) as prover:
        yield prover


def honest():
    return {
        str(index): np.array([low, (low + high) // 2, high], object)
        for index, (low, high) in enumerate(RANGES)
    }


def test_both_ends_of_every_range_are_accepted(ranges):
    assert ranges.accepts(honest())
    assert ranges.count() == sum(ranges.system.count().values())


@pytest.mark.parametrize("index", range(len(RANGES)))
def test_values_outside_a_range_are_rejected(ranges, index):
    low, high = RANGES[index]
    for value in (low - 1, high + 1, PRIME // 2, pow(2, -1, PRIME) + low):
        assert not ranges.accepts(honest() | {str(index): np.array([low, value, high], object)})


def test_a_limb_that_takes_up_the_excess_is_rejected(ranges):
    low, high = RANGES[7]
    privates = honest() | {"7": np.array([low, low, high + 1], object)}
    limbs = [s for s in ranges.program.instructions if getattr(s, "hint", "") == "digit/1"]
    assert len(limbs) > 10
    for limb in limbs:

        def forge(advice, value, limb=limb):
            return value + np.array([0, 0, 1]) * (advice is limb) if advice in limbs else value

        assert not ranges.accepts(privates, forge)


def test_forged_multiplicities_are_rejected(ranges):
    def forge(advice, value):
        return np.roll(value, 1) if advice.hint == "tally/1" else value

    assert not ranges.accepts(honest(), forge)


@pytest.fixture(scope="module")
def tables():
    builder = Builder(BN254)
    builder.assert_table(builder.private("a", (2, 3)), np.array([[0, 5, 1], [1, -7, 2], [2, 9, 4]]))
    builder.assert_table(builder.private("b", (1, 3)), np.array([[0, 6, 1], [3, 3, 3]]))
    with RealProver(builder.finish()) as prover:
        yield prover


@pytest.mark.parametrize(
    ("a", "b", "accepted"),
    [
        ([[1, -7, 2], [1, -7, 2]], [0, 6, 1], True),
        ([[0, 5, 1], [2, 9, 4]], [3, 3, 3], True),
        ([[0, -7, 2], [1, 5, 1]], [3, 3, 3], False),  # each column alone is right
        ([[0, 6, 0], [2, 9, 4]], [3, 3, 3], False),  # so is the sum of the row
        ([[0, 6, 1], [2, 9, 4]], [0, 5, 1], False),  # rows of each other's table
    ],
)
def test_only_whole_rows_of_the_right_table_are_accepted(tables, a, b, accepted):
    assert tables.accepts({"a": np.array(a), "b": np.array([b])}) == accepted
