"""Facts are exact in both fields, and argmax is cheap."""

import math
import tracemalloc

import numpy as np
import pytest

from jst.circuit import program as p
from jst.circuit.check import violations
from jst.circuit.facts import fact_ports
from jst.circuit.layout import Visibility
from jst.circuit.solve import solve
from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.graph import apply, constant
from tests.circuit.facts.helpers import FIELDS, echo, stated, with_facts
from tests.circuit.helpers import checked, compile_graph, graph_of

LARGEST = 2**63 - 1


@pytest.mark.parametrize(
    ("relation", "truth"),
    [(">=", [0, 1, 1]), (">", [0, 0, 1]), ("<=", [1, 1, 0]), ("<", [1, 0, 0])],
)
def test_at_the_threshold(relation, truth):
    assert stated(echo((3,), scale=10), f"y {relation} 0.3", [2, 3, 4]) == truth
    assert stated(echo((3,), scale=10), f"y {relation} -3e-1", [-4, -3, -2]) == truth
    assert stated(echo((3,), scale=0.25), f"y {relation} 12.", [2, 3, 4]) == truth
    wide, x = echo((3,), (-LARGEST, LARGEST)), [LARGEST - 2, LARGEST - 1, LARGEST]
    assert stated(wide, f"y {relation} {LARGEST - 1}", x) == truth


def test_a_threshold_is_its_decimal_and_not_the_nearest_float():
    graph = echo((1,), scale=2)
    assert stated(graph, "y >= 0.50000000000000000000001", [1]) == [0]
    assert stated(graph, "y > .49999999999999999999999", [1]) == [1]


def test_each_column_has_its_own_scale():
    graph, x = echo((2, 3), scale=(1, 0.5, 48)), [[2, 1, 96], [1, 1, 97]]
    assert stated(graph, "y > 2", x) == [0, 0, 0, 0, 0, 1]
    assert stated(graph, "y[:, ::-1] >= 2", x) == [1, 1, 1, 1, 1, 0]
    assert stated(graph, "argmax(y)", x) == [0, 2]
    assert stated(graph, "argmax(y[:, :2])", x) == [0, 1]
    (port,) = fact_ports(graph, ["y[0, 1:]"])
    assert port.encoding.decode(stated(graph, "y[0, 1:]", x), port.tensor.shape) == [2, 2]


@pytest.mark.parametrize(
    ("text", "truth"), [("y > 100", 0), ("y <= 1e300", 1), ("y >= -100", 1), ("y < -1e999", 0)]
)
def test_a_threshold_outside_the_range_is_warned_of(text, truth, caplog):
    assert stated(echo((2,)), text, [-100, 100]) == [truth] * 2
    assert f"{'true' if truth else 'false'} for every input" in caplog.text


@pytest.mark.parametrize("field", FIELDS.values(), ids=FIELDS)
def test_a_fact_that_a_range_check_settles_keeps_that_check(field):
    graph = graph_of(lambda x: checked(apply(ops.Mul(), x, constant(2)), 0, 10), (-99, 99))
    program = compile_graph(graph, Visibility("public", reveal="y0 >= 0"), field).program
    for x in (3, -50):
        assert bool(list(violations(program, solve(program, {"x0": np.array([x])})))) == (x < 0)


def test_a_threshold_beyond_int64_in_one_column():
    graph = echo((2,), (-LARGEST, LARGEST), scale=(1, 2**40))
    assert stated(graph, "y >= 1e9", [LARGEST, LARGEST]) == [1, 0]
    assert stated(graph, "argmax(y)", [2**22, LARGEST]) == [1]


def test_columns_too_unlike_for_any_circuit_are_refused():
    with pytest.raises(ModelError, match="a circuit allows"):
        fact_ports(echo((2,), scale=(1, 2.0**200)), ["argmax(y)"])


@pytest.mark.parametrize("count", [1, 2, 3, 7, 64, 65, 200])
@pytest.mark.parametrize("peak", [1, 2**50, LARGEST])
def test_argmax_is_the_first_of_equals(count, peak):
    x = np.random.default_rng(count).choice([-peak, 0, peak], (5, count), p=[0.6, 0.37, 0.03])
    x[0], x[1], x[1, -1] = -peak, peak - 1, peak
    assert stated(echo(x.shape, (-peak, peak)), "argmax(y)", x) == x.argmax(-1).tolist()


@pytest.mark.parametrize("field", FIELDS)
def test_argmax_takes_about_one_range_check_for_each_class(field):
    graph = echo((1, 16, 50257), (-(2**44), 2**44))
    program = compile_graph(with_facts(graph, "argmax(y[0,-1])"), field=FIELDS[field]).program
    checks = [
        math.prod(program.shape(each.x))
        for each, layer in zip(program.instructions, program.layers, strict=True)
        if isinstance(each, p.AssertRange) and layer == "(revealed)"
    ]
    assert 50256 <= sum(checks) <= 1.1 * 50257


@pytest.mark.parametrize("text", ["argmax(y)", "argmax(y[0, 5:, ::2])", "y[..., -1] > 3"])
def test_a_fact_needs_no_memory_for_each_element(text):
    graph = echo((1, 512, 5001), scale=(1, 2, 4) * 1667)
    tracemalloc.start()
    fact_ports(graph, [text])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 512 * 5001
