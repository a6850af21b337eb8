"""Programs that find the same witness, and some that nearly do."""

import numpy as np
import pytest

from jst import backends
from jst.circuit.builder import Builder
from jst.circuit.check import same_witness
from jst.circuit.solve import solve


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


def test_an_operand_must_broadcast_along_the_same_axis():
    def quotients(shape):
        builder = Builder(backends.DEFAULT.field)
        a, b = builder.private("a", (2, 2)), builder.private("b", (2,))
        advice = builder.advice("quotient/1", (2, 2), [a, b.reshape(*shape)], 0)
        return builder.finish(), [advice.ref]

    rows, columns = quotients((2, 1)), quotients((1, 2))
    privates = {"a": np.full((2, 2), 6), "b": np.array([2, 3])}
    found = [solve(program, privates)[ref].tolist() for program, (ref,) in (rows, columns)]
    assert found[0] != found[1] and not same_witness(rows, columns)
    assert same_witness(columns, quotients((2,)))


@pytest.mark.parametrize(
    "crafted",
    [
        lambda builder, x: None,
        lambda builder, x: builder.assert_range(x, 0, 8),
        lambda builder, x: builder.assert_range(x + 1, 0, 9),
        lambda builder, x: (builder.assert_range(x, 0, 9), builder.assert_zero(x[0])),
    ],
)
def test_the_assertions_that_stop_a_witness_must_be_the_same(crafted):
    def checked(write):
        builder = Builder(backends.DEFAULT.field)
        write(builder, builder.private("x", (2,)))
        return builder.finish(), [0]

    honest = checked(lambda builder, x: builder.assert_range(x, 0, 9))
    assert same_witness(honest, honest) and not same_witness(honest, checked(crafted))
