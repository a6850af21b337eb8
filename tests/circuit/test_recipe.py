"""Programs that find the same witness, and some that nearly do."""

import pytest

from jst import backends
from jst.circuit.builder import Builder
from jst.circuit.recipe import same_witness


def recipe(read):
    builder = Builder(backends.DEFAULT.field)
    x = builder.private("x", (2,))
    advice = builder.advice("copy/1", (2,), [read(x)])
    return builder.finish(), [x.ref, advice.ref]


def test_sums_may_be_written_differently():
    assert same_witness(recipe(lambda x: x * 2), recipe(lambda x: (x + 1 + x)[::-1][::-1] - 1))


@pytest.mark.parametrize("read", [lambda x: x + 1, lambda x: x[::-1], lambda x: x + x * x - x * x])
def test_advice_must_read_the_same_values_through_the_same_products(read):
    assert not same_witness(recipe(lambda x: x), recipe(read))
