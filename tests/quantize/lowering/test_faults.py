"""Faults that other tools have had. Float ONNX Runtime gives the right value."""

import numpy as np
import pytest

from jst.errors import JstError, OutOfRangeError
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import (
    agrees,
    agrees_without_data,
    assert_agrees,
    build,
    circuit_outputs,
    floats,
    normal,
)

IMAGE = {"x": normal(1, 2, 6, 7)}


@pytest.mark.parametrize("more", ["", ", ceil_mode=1", ", dilations=[2,1]"])
def test_padded_max_pool_window_that_is_all_negative(more):
    pool = f"y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0]{more}>(x)"
    agrees(pool, {"x": -1 - np.abs(IMAGE["x"])})


@pytest.mark.parametrize("include", [0, 1])
@pytest.mark.parametrize(
    "padding", ["pads=[1,1,1,1]", "pads=[0,2,1,0], ceil_mode=1", 'auto_pad="SAME_LOWER"']
)
def test_average_pool_with_padding(padding, include):
    attributes = f"kernel_shape=[3,3], strides=[2,2], {padding}, count_include_pad={include}"
    agrees(f"y = AveragePool<{attributes}>(x)", {"x": IMAGE["x"] + 3})


@pytest.mark.parametrize(
    "padding",
    ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"', "pads=[0,2,1,0]"],
)
@pytest.mark.parametrize(
    "node", ["Conv<{}>(x, w)", "ConvTranspose<{}>(x, w)", "MaxPool<kernel_shape=[3,4], {}>(x)"]
)
def test_auto_pad_and_uneven_pads(node, padding):
    agrees("y = " + node.format(f"strides=[2,2], {padding}"), IMAGE, w=normal(2, 2, 3, 4))


@pytest.mark.parametrize("shape", [(), (7,), (2, 1, 1), (6, 1), (3, 1, 1, 1), (2, 1, 2, 6, 7)])
def test_constant_added_with_broadcasting(shape):
    agrees("c = Conv(x, w) y = Add(k, c)", IMAGE, w=normal(2, 2, 1, 1), k=normal(*shape))


def test_constant_used_as_data_and_as_a_shape():
    body = "r = Reshape(x, k) f = Cast<to=1>(k) y = Mul(r, f) z = Add(n, k)"
    agrees(body, {"x": normal(6), "n": np.array([5, -1])}, outputs="y z", k=[3, 2])


def test_weight_used_by_two_nodes():
    body = "a = Gemm<alpha=100.0>(x, w) r = Relu(a) b = Gemm<transB=1>(r, w) y = Mul(b, k)"
    agrees(body, {"x": normal(2, 4)}, w=normal(4, 4), k=normal(4))


def test_unnamed_nodes_get_layers_of_their_own():
    graph = agrees(
        "a = MatMul(x, w) b = Relu(a) y = MatMul(b, w)", {"x": normal(1, 4)}, w=normal(4, 4)
    )
    layers = {tensor.layer for tensor in graph.tensors if tensor.op is not None}
    assert len(layers - {"x"}) == 3
    assert "" not in layers


def test_input_that_is_also_an_output():
    agrees("y = Relu(x)", {"x": normal(5)}, outputs="x y")


@pytest.mark.parametrize("tiny", [1e-4, -1e-7, 1e-10])
def test_division_by_a_very_small_number(tiny):
    agrees("y = Div(x, k)", {"x": normal(5)}, k=tiny)
    agrees("y = Div(x, d)", {"x": normal(4), "d": floats(1, 2, 3, 5) * np.float32(tiny)})


@pytest.mark.parametrize("divisor", [0, 1e-9])
def test_divisor_far_below_those_seen_is_a_named_error(divisor):
    seen = {"x": floats(1, 2), "d": floats(1, 3)}
    graph = agrees("y = Div(x, d)", seen)
    with pytest.raises(OutOfRangeError, match="'d'"):
        circuit_outputs(graph, seen | {"d": floats(1, divisor)})


# A difference that calibration sees near zero can be large while its terms stay in range.
NEAR = {"a": floats(50, 49, -50, 3), "b": floats(49.5, 48, -50.2, 1)}
FAR = {"a": floats(50, -49, 20, 3), "b": floats(-50, 48, -1, 1)}


@pytest.mark.parametrize("op", ["Sigmoid", "Tanh", "Erf", "Softmax"])
def test_saturating_function_saturates_outside_its_calibrated_range(op):
    assert_agrees(build(f"d = Sub(a, b) y = {op}(d)", NEAR), FAR, [NEAR])


@pytest.mark.parametrize("op", ["Exp", "Log", "Sqrt", "Softplus", "Gelu"])
def test_other_function_outside_its_calibrated_range_is_a_named_error(op):
    graph = agrees(f"d = Sub(a, b) y = {op}(d)", NEAR, [{"a": NEAR["a"] + 0.1, "b": NEAR["b"]}])
    with pytest.raises(OutOfRangeError, match=r"'d\b"):
        circuit_outputs(graph, FAR)


def test_softmax_of_large_scores():
    agrees("y = Softmax(x) z = LogSoftmax(x)", {"x": normal(2, 5) + 900}, outputs="y z")


def test_without_data():
    body = "a = Gemm(x, w) t = Tanh(a) y = Softmax(t)"
    agrees_without_data(body, {"x": normal(1, 4)}, w=normal(4, 3))


def test_function_undefined_on_the_data_is_refused():
    sample = {"x": floats(1, -1)}
    with pytest.raises(JstError, match="Log"):
        quantize_graph(build("y = Log(x)", sample), [sample])
