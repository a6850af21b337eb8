"""Pointing at the largest of a long row, at sizes and widths that no search can cover."""

import numpy as np
import pytest

from jst.artifacts.witness import private_values
from jst.backends.transparent import Transparent
from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit.check import violations
from jst.circuit.gadgets.winner import Square, Winner
from jst.circuit.solve import public_values, solve
from jst.int64 import ops
from jst.int64.graph import apply
from jst_ops.window import Window
from tests.circuit.helpers import claim_of, compile_graph, graph_of, privates_of


def row_maximum(x):
    return apply(ops.MaxPool(Window.plain(x.shape[-1])), x)


def winner(x):
    return apply(Winner(), x)


@pytest.mark.parametrize("count", [16, 17, 100])
@pytest.mark.parametrize("bits", [1, 51, 53, 55, 58, 59, 62])
def test_a_rows_maximum_at_every_width(count, bits):
    """The operand is a quotient, whose assertions allow more than its derived interval."""
    peak = 2**bits + 2
    x = np.random.default_rng(count).choice([-peak, 0, peak], (1, 4, count), p=[0.6, 0.37, 0.03])
    x[0, 0], x[0, 1], x[0, 1, -1] = -peak, peak - 1, peak
    graph = graph_of(lambda x: row_maximum(apply(ops.Rescale(2), x)), (-peak, peak), shape=x.shape)
    circuit = compile_graph(graph, field=GOLDILOCKS)
    claim = claim_of(
        circuit,
        privates_of(circuit, graph, {"x0": 0 * x}) | private_values(circuit.layout, {"x0": x}),
    )
    assert claim.values["outputs"] == {"y0": (x.max(-1) // 2).ravel().tolist()}


@pytest.mark.parametrize("function", [row_maximum, winner])
def test_pointing_at_any_other_place_is_refused_unless_it_states_the_same(function):
    x = np.array([[[3, 9, -9, 0, 8, 9, 1, 2, 0, 0, 9, 4, 5, 6, 7, 8, 8, 9]]])
    graph, square = graph_of(function, (-9, 9), shape=x.shape), Square(x.size)
    circuit = compile_graph(graph, field=GOLDILOCKS)
    program, privates = circuit.program, privates_of(circuit, graph, {"x0": x})
    accepted = {}
    for place in range(square.lines * square.width):
        choices = list(divmod(place, square.width))

        def forge(advice, honest, choices=choices):
            is_choice = advice.hint == "winner/1"
            return (np.arange(honest.size) < choices.pop(0)).astype(int) if is_choice else honest

        values = solve(program, privates, forge)
        if not list(violations(program, values)):
            accepted[place] = public_values(program, values)
    assert list(accepted) == ([1] if function is winner else [1, 5, 10, 17])
    assert all(stated == accepted[1] for stated in accepted.values())


@pytest.mark.parametrize("function", [row_maximum, winner])
def test_a_long_row_costs_little_more_than_a_lookup_for_each_value(function):
    graph = graph_of(lambda x: apply(function(x).op, x, layer="row"), (0, 255), shape=(1, 4, 10**4))
    costs = Transparent().count(compile_graph(graph, field=GOLDILOCKS).program)
    assert 4 * 10**4 < costs["row"] < 1.1 * 4 * 10**4


def test_the_filling_does_not_win_a_row_of_the_least_values():
    x = np.full((1, 1, 18), -9)
    graph, square = graph_of(winner, (-9, 9), shape=x.shape), Square(x.size)
    circuit = compile_graph(graph, field=GOLDILOCKS)
    program, privates = circuit.program, privates_of(circuit, graph, {"x0": x})
    assert square.lines * square.width > x.size
    assert claim_of(circuit, privates).values["outputs"] == {"y0": [0]}

    def last(advice, honest):
        return np.ones_like(honest) if advice.hint == "winner/1" else honest

    assert list(violations(program, solve(program, privates, last)))
