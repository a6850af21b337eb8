"""Ties, integers and already quantized models, which must come out exactly."""

import numpy as np
import pytest

from jst.errors import OutOfRangeError
from jst.graph.prepare import prepare
from jst.int64 import ops
from jst.quantize.lowering import lower
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import quantize_graph
from jst.quantize.real import Floor
from tests.quantize.lowering.helpers import (
    agrees,
    agrees_without_data,
    assert_close,
    build,
    circuit_outputs,
    float_outputs,
    floats,
    normal,
)

TIED = {"x": floats([0.3, 0.7, 0.7, -0.1, 0.3, -0.1], [0.1] * 6, [-5, -5, -2.2, -9, -2.2, -9])}
HALVES = {"x": np.arange(-9, 10, dtype=np.float32) / 2}
RANDOM = np.random.default_rng(0)


def count(model, op):
    return sum(isinstance(value.op, op) for value in lower(prepare(model)).values())


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("axis", [0, -1])
def test_arg_ties(op, last, axis):
    agrees(f"m = Mul(x, k) y = {op}<axis={axis}, select_last_index={last}>(m)", TIED, k=0.37)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 3, 6])
def test_top_k_ties(k, largest):
    agrees(f"y, i = TopK<largest={largest}>(x, k)", TIED, outputs="y i", k=[k])


@pytest.mark.parametrize(
    "node", ["y = ArgMin<axis=1>(m)", "v, y = TopK(m, k)", "t = ReduceMax(m, last) y = Equal(m, t)"]
)
def test_choice_among_products_that_are_not_rescaled(node):
    body, options = f"[wide] m = MatMul(x, w) {node}", QuantizeOptions(no_rescale=["wide"])
    agrees_without_data(body, {"x": normal(8, 3)}, options, w=normal(3, 5), k=[3], last=[1])


@pytest.mark.parametrize("node", ["Round(x)", "Floor(x)", "Ceil(x)", "Sign(x)", "Identity(x)"])
def test_rounding_at_halves_and_integers(node):
    agrees(f"r = {node} y = Cast<to=6>(r)", HALVES)


@pytest.mark.parametrize("op", ["Floor", "Ceil", "Identity"])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("divisor", [3.0, -7.0])
def test_rounding_a_quotient_that_is_an_integer(op, dtype, divisor):
    body = f"f = Cast<to=1>(x) q = Div(f, k) r = {op}(q) y = Cast<to=7>(r)"
    sample = {"x": np.arange(-43, 44).astype(dtype)}
    agrees(body, sample, k=divisor)
    agrees_without_data(body, sample, k=divisor)


@pytest.mark.parametrize("op", ["Greater", "Less", "GreaterOrEqual", "LessOrEqual"])
def test_comparison_with_an_equal_constant(op):
    agrees(
        f"y = {op}(x, k) z = {op}(k, x)",
        TIED,
        outputs="y z",
        k=floats(0.3, 0.7, 0.1, -0.1, -2.2, 0.1),
    )


def test_equality_of_floats():
    body = "m = ReduceMax(x, axes) y = Equal(x, m) z = Equal(x, k) b = Cast<to=9>(x)"
    agrees(body, TIED, outputs="y z b", axes=[1], k=-5.0)


def test_integer_division_truncates():
    sample = {"a": np.array([7, -7, 7, -7, 0, 6, -6]), "b": np.array([2, 2, -2, -2, 5, 3, 3])}
    body = "y = Div(a, b) z = Div(a, k) w = Div(k, b) m = ReduceMean(a)"
    graph = agrees(body, sample, outputs="y z w m", k=-4)
    with pytest.raises(OutOfRangeError):
        circuit_outputs(graph, sample | {"b": sample["b"] * 0})


def test_large_integers_stay_exact():
    sample = {"x": np.array([2**55 + 1, -7])}
    model = build("s = Add(x, k) y = Mul(s, three)", sample, k=2**54 + 1, three=3)
    graph = quantize_graph(model, [sample]).graph
    assert circuit_outputs(graph, sample)["y"].tolist() == [9 * 2**54 + 6, 3 * 2**54 - 18]


@pytest.mark.parametrize("node", ["Add(x, x)", "Mul(x, x)", "Neg(x)", "Abs(x)", "Cast<to=2>(x)"])
def test_integer_overflow_is_a_named_error(node):
    graph = agrees(f"y = {node}", {"x": np.array([3, 11], np.int8)})
    with pytest.raises(OutOfRangeError):
        circuit_outputs(graph, {"x": np.array([3, -128], np.int8)})


@pytest.mark.parametrize("node", ["Gather<axis=1>", "GatherElements<axis=1>"])
@pytest.mark.parametrize("data", ["x", "table"])
def test_private_indices(node, data):
    sample = {"x": normal(2, 5), "i": np.array([[0, -1, 4], [-5, 2, 2]])}
    graph = agrees(f"y = {node}({data}, i)", sample, table=normal(2, 5, seed=1))
    for outside in (5, -6):
        with pytest.raises(OutOfRangeError):
            circuit_outputs(graph, sample | {"i": np.array([[0, outside, 0], [0, 0, 0]])})


@pytest.mark.parametrize(
    "hot",
    [
        "u = Unsqueeze(i, last) w = Expand(u, wide) e = Equal(w, steps) h = Cast<to=1>(e)",
        "h = OneHot(i, depth, values)",
    ],
)
def test_one_hot_times_a_constant_is_a_lookup(hot):
    sample = {"i": np.array([[0, 5, 6, -1], [2, 2, -9, 40]])}
    shapes = {"last": [-1], "wide": [2, 4, 6], "flat": [8, 6], "depth": 6}
    constants = {"steps": np.arange(6), "values": [0.0, 1.0], "table": normal(6, 3), **shapes}
    body = f"{hot} r = Reshape(h, flat) y = MatMul(r, table)"
    agrees(body, sample, **constants)
    model = build(body, sample, **constants)
    assert (count(model, ops.Lookup), count(model, ops.MatMul)) == (1, 0)


def test_expand_costs_nothing_before_elementwise_operators():
    body = "e = Expand(v, wide) s = Sigmoid(e) m = Mul(s, s) y = Mul(m, x)"
    sample = {"v": normal(3, 1), "x": normal(3, 50)}
    graph = agrees(body, sample, wide=[3, 50])
    assert [t.size for t in graph.tensors if isinstance(t.op, ops.Piecewise)] == [3]


@pytest.mark.parametrize("zero", [np.uint8(3), np.int8(-127), np.int8(125)])
@pytest.mark.parametrize("first", ["Identity", "Relu"])
def test_quantize_rounds_to_even_and_saturates(zero, first):
    agrees(f"r = {first}(x) y = QuantizeLinear(r, s, z)", HALVES, s=1.0, z=zero)


@pytest.mark.parametrize("size", [2, 6])
def test_quantize_breaks_the_ties_of_an_average_to_even(size):
    body = f"""d = DequantizeLinear(x, s, z) p = AveragePool<kernel_shape=[{size}]>(d)
        y = QuantizeLinear(p, s, z)"""
    agrees(body, {"x": np.arange(24, dtype=np.uint8).reshape(1, 1, 24)}, s=0.75, z=np.uint8(5))


def test_quantized_convolution_per_channel_rounds_once():
    body = """d = DequantizeLinear(x, sx, zx) w = DequantizeLinear<axis=0>(q, sw)
        c = Conv<pads=[1,1,1,1]>(d, w, b) r = Relu(c) k = QuantizeLinear(r, sy, zx)
        e = DequantizeLinear(k, sy, zx) p = MaxPool<kernel_shape=[2,2]>(e)
        y = QuantizeLinear(p, sy, zx)"""
    sample = {"x": RANDOM.integers(0, 256, (1, 2, 5, 5), np.uint8)}
    constants = {"q": RANDOM.integers(-127, 128, (3, 2, 3, 3), np.int8), "b": normal(3)}
    constants |= {"sx": 0.021, "sw": [0.003, 0.0071, 0.01], "sy": 0.023, "zx": np.uint8(120)}
    agrees(body, sample, **constants)
    assert count(build(body, sample, **constants), Floor) == 1


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("QLinearConv<pads=[1,0,1,0]>(x, sx, zx, w, sw, zw, sy, zx, b)", (3, 2, 2, 2)),
        ("QLinearMatMul(x, sx, zx, w, sw, zw, sy, zx)", (4, 3)),
    ],
)
def test_qlinear_operators(node, shape):
    sample = {"x": RANDOM.integers(0, 256, (1, 2, 4, 4), np.uint8)}
    weights = {"w": RANDOM.integers(0, 256, shape, np.uint8), "zw": np.full(3, 130, np.uint8)}
    scales = {"sx": 0.021, "sw": [0.003, 0.0071, 0.01], "sy": 0.017, "zx": np.uint8(99)}
    agrees(f"y = {node}", sample, b=np.array([900, -4000, 7], np.int32), **weights, **scales)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types(dtype):
    sample = {"x": normal(2, 4).astype(dtype)}
    model = build("m = MatMul(x, w) y = Tanh(m)", sample, w=normal(4, 3).astype(dtype))
    graph = quantize_graph(model, [sample]).graph
    assert graph.inputs[0].spec.dtype == dtype
    assert_close(circuit_outputs(graph, sample), float_outputs(model, sample))


@pytest.mark.parametrize(
    ("fmod", "dtype"), [(0, np.int64), (1, np.int64), (0, np.int8), (1, np.int32), (1, np.float32)]
)
def test_remainders_of_either_sign(fmod, dtype):
    a, b = np.array([[7, -7, 7, -7, 0, 6, -6, 100], [2, 2, -3, -3, 5, 3, -3, 7]], dtype)
    body = f"y = Mod<fmod={fmod}>(a, b) z = Mod<fmod={fmod}>(a, k) w = Mod<fmod={fmod}>(k, b)"
    graph = agrees(body, {"a": a, "b": b}, outputs="y z w", k=dtype(-4))
    with pytest.raises(OutOfRangeError):
        circuit_outputs(graph, {"a": a, "b": b * 0})


def test_remainders_of_fractions():
    sample = {"a": normal(20) * 9, "b": np.abs(normal(20, seed=1)) + 0.5}
    agrees("y = Mod<fmod=1>(a, b) z = Mod<fmod=1>(a, k)", sample, outputs="y z", k=0.7)
