"""Circuits state what the kernels compute, bit for bit, and cost what the gadgets promise."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from jst.backends import by_name
from jst.circuit import program as p
from jst.circuit.check import check, violations
from jst.circuit.layout import Visibility
from jst.circuit.solve import solve
from jst.errors import ModelError, OutOfRangeError, UnsatisfiedError
from jst.int64 import ops
from jst.int64.evaluate import evaluate, scale_inputs
from jst.int64.graph import apply, constant
from jst_ops.window import Window
from tests.circuit.cases import lookup, piecewise, relu, rescale
from tests.circuit.helpers import checked, claim_of, compile_graph, flat, graph_of, privates_of
from tests.int64.helpers import random_graph, random_sample


@pytest.mark.parametrize("bits", [2, 8, 30, 61])
def test_random_circuits_agree_with_the_kernels_on_results_and_refusals(bits):
    outcomes = Counter()
    for seed in range(48):
        graph = random_graph(seed, bits=bits)
        circuit = compile_graph(graph, Visibility(inputs="public"))
        for extreme in (False, True):
            sample = random_sample(graph, seed, extreme=extreme)
            privates = scale_inputs(graph, sample)
            try:
                expected = evaluate(graph, sample)
            except OutOfRangeError:
                assert any(
                    True for _ in violations(circuit.program, solve(circuit.program, privates))
                )
                outcomes["refused"] += 1
                continue
            values = claim_of(circuit, privates).values
            assert values == {"inputs": flat(privates), "outputs": flat(expected)}, seed
            outcomes["equal"] += 1
    assert outcomes["equal"] > 48 and outcomes["refused"] > 0


def cost(graph):
    """Elements asserted or multiplied, by kind of instruction, apart from the inputs' ranges."""
    program, total = compile_graph(graph).program, Counter()
    for instruction, layer in zip(program.instructions, program.layers, strict=True):
        if isinstance(instruction, p.Assertion) and layer != "(inputs)":
            total[type(instruction)] += math.prod(program.shape(p.reads(instruction)[0]))
    return total


def test_rescale_check_and_relu_cost_one_product_and_two_ranges():
    graph = graph_of(lambda x: relu(checked(rescale(x, 256), -127, 127)), (-(2**20), 2**20))
    assert cost(graph) == {p.AssertBilinear: 1, p.AssertRange: 2}
    ranges = [s for s in compile_graph(graph).program.instructions if isinstance(s, p.AssertRange)]
    assert [(s.low, s.high) for s in ranges[1:]] == [(0, 127), (0, 255)]


def test_what_intervals_prove_costs_nothing():
    assert not cost(graph_of(lambda x: relu(checked(rescale(x, 1), -9, 99)), (0, 50)))


def test_a_comparison_is_one_product_and_a_range_as_narrow_as_its_operand():
    graph = graph_of(lambda x: rescale(x, 2**62), (-100, 100))
    assert cost(graph) == {p.AssertBilinear: 1, p.AssertRange: 1}
    ranges = [s for s in compile_graph(graph).program.instructions if isinstance(s, p.AssertRange)]
    assert ranges[-1].high == 127


@pytest.mark.parametrize(
    ("window", "comparisons"),
    [(Window((2, 2), (2, 2), (0,) * 4, (1, 1)), 16 * 3), (Window.plain(3, 3), (8 + 6) * 10)],
)
def test_pooling_shares_comparisons_and_skips_unused_rows(window, comparisons):
    size = 9 if window.strides[0] == 2 else 8
    graph = graph_of(lambda x: apply(ops.MaxPool(window), x), (-9, 9), shape=(1, 1, size, size))
    assert cost(graph)[p.AssertBilinear] == comparisons


def test_equal_tables_are_one_table():
    def twice(x):
        return tuple(piecewise(x, [0, 64, 128], [0, 64], [1, 2]) for _ in range(2))

    program = compile_graph(graph_of(twice, (0, 100))).program
    first, second = (s.table for s in program.instructions if isinstance(s, p.AssertTable))
    assert first is second


def test_a_broken_constraint_names_its_layer():
    graph = graph_of(lambda x: apply(ops.Rescale(4), x, layer="dense_1"), (0, 99))
    program = compile_graph(graph).program
    with pytest.raises(UnsatisfiedError, match="dense_1"):
        check(program, solve(program, {"x0": np.array([50])}, lambda _, honest: honest + 1))


def test_checks_that_exclude_each_other_are_refused():
    with pytest.raises(ModelError, match="range checks"):
        compile_graph(graph_of(lambda x: (checked(x, 0, 1), checked(x, 5, 6)), (0, 9)))


def test_constant_and_empty_outputs():
    def outputs(x):
        empty = apply(ops.Add(), x, constant(np.zeros((0, 1))))
        return lookup(constant(1), [3, 4]), constant(-7), relu(rescale(empty, 2))

    graph = graph_of(outputs, (-9, 9))
    circuit = compile_graph(graph)
    claim = claim_of(circuit, privates_of(circuit, graph, {"x0": np.array([1.0])}))
    assert claim.values["outputs"] == {"y0": [4], "y1": [-7], "y2": []}


def test_a_backend_with_cheap_rows_has_longer_tables_spelled_out():
    def function(x):
        return piecewise(x, np.arange(65) * 256, np.arange(64) ** 2, np.arange(64))

    graph, backend = graph_of(function, (0, 2**14 - 1), shape=(20_000,)), by_name("transparent")
    spelled_out, by_segment = (
        sum(backend.count(compile_graph(graph, field=field).program).values())
        for field in (backend.field, replace(backend.field, most_table_rows=2**12))
    )
    assert spelled_out < 0.7 * by_segment
