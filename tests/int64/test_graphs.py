"""Random graphs against Python's integers, through every way of running them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jst.int64 import movement, ops
from jst.int64.evaluate import scale_inputs, trace
from jst.int64.graph import Graph, NoRoomError, apply, constant
from jst.int64.interval import Interval
from jst_ops.window import Window
from tests.int64 import reference
from tests.int64.helpers import STEPS, checked_input, graphs, output, random_graph, random_sample
from tests.refusals import out_of_range

WIDTHS = [4, 20, 30, 61]


@pytest.mark.parametrize("bits", WIDTHS)
def test_the_generator_covers_every_primitive(bits):
    made = [random_graph(seed, bits=bits) for seed in range(4 * len(STEPS))]
    assert {type(t.op) for g in made for t in g.tensors if t.op} == reference.PRIMITIVES


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("first", STEPS)
@settings(max_examples=3)
@given(data=st.data())
def test_all_runs_equal_big_integers_within_the_derived_intervals(first, bits, runners, data):
    graph = data.draw(graphs(first=first, bits=bits))
    runs = runners(graph)
    for draw in range(4):
        sample = random_sample(graph, draw, extreme=draw > 0)
        expected = reference.run(graph, scale_inputs(graph, sample))
        if expected is None:
            for run in runs:
                with pytest.raises(Exception, match=r"its checked range|' is out of range"):
                    run(sample)
            continue
        for tensor, value in trace(graph, sample):
            assert (value.dtype, value.shape) == (np.int64, tensor.shape)
            assert np.array_equal(value, expected[tensor])
            assert Interval.of(expected[tensor]) in tensor.interval
        wanted = {port.spec.name: expected[port.tensor].tolist() for port in graph.outputs}
        for run in runs:
            assert {name: value.tolist() for name, value in run(sample).items()} == wanted


def test_weight_aligned_inputs_reach_the_derived_bounds_at_the_edge_of_int64(runners):
    port, x = checked_input("x", (1, 3), (-(2**31), 2**31 - 1), dtype=np.int64)
    w = constant([[2**31], [-(2**30)], [2**30 - 1]])
    room = 2**63 - 1 - apply(ops.MatMul(), x, w, constant(0)).interval.high
    y = apply(ops.MatMul(), x, w, constant(room))
    for run in runners(Graph((port,), (output("y", y),))):
        assert run({"x": np.array([[2**31 - 1, -(2**31), 2**31 - 1]])})["y"].item() == 2**63 - 1
        assert run({"x": np.array([[-(2**31), 2**31 - 1, -(2**31)]])})["y"].item() == y.interval.low
    with pytest.raises(NoRoomError, match="'fc' needs 65 bits"):
        apply(ops.MatMul(), x, w, constant(room + 1), layer="fc")


def test_no_optimization_removes_a_check_between_movements(runners):
    port, x = checked_input("x", (2, 3), (-9, 9))
    x = apply(movement.Transpose((1, 0)), apply(movement.Reshape((3, 2)), x))
    x = apply(ops.RangeCheck(Interval(-1, 1), "inner"), x)
    y = apply(movement.Reshape((6,)), apply(movement.Transpose((1, 0)), x))
    y = apply(ops.Mul(), y, constant(0))
    ours, session, *plains = runners(Graph((port,), (output("y", y),)))
    sample = {"x": np.full((2, 3), 5.0)}
    for run in (ours, session):
        with out_of_range("'inner' holds 5,"):
            run(sample)
    for run in plains:
        with pytest.raises(Exception, match=r"Tensor 'inner' is out of range.*idx=5 "):
            run(sample)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (ops.Conv(Window.plain(1), 0), [(1, 0, 2), (1, 1, 1), (1,)]),
        (ops.Conv(Window.plain(3), 1), [(1, 1, 2), (1, 1, 3), (1,)]),
        (ops.MaxPool(Window.plain(1, 1)), [(1, 1, 2)]),
        (ops.Piecewise(np.array([0]), np.array([], int), np.array([], int)), [(1,)]),
        (ops.Piecewise(np.array([[0, 9]]), np.array([[1]]), np.array([[1]])), [(1,)]),
        (ops.Divide(), [(1,), (1,)]),
        (ops.Rescale(0), [(1,)]),
        (movement.Take(0, np.array([-1])), [(1,)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_operands_that_do_not_fit_are_refused(op, shapes):
    with pytest.raises(ValueError, match=r"cannot|not|outside"):
        apply(op, *(constant(np.zeros(shape)) for shape in shapes))
