"""The operators' contract, on nodes written as another tool would write them."""

import math
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import jst_ops
from jst_ops.binding import NO_RESULT
from tests.int64 import reference
from tests.int64.helpers import GENERATORS, windows
from tests.int64.reference import big

LOWEST, HIGHEST = -(2**63), 2**63 - 1
GEMM = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0, "rescale": 0}
POOL = {"kernel_shape": "1", "strides": "1", "pads": "0,0", "dilations": "1"}
CONV = {**POOL, "auto_pad": "NOTSET", "group": 1, "rescale": 0}


def run(op_type, x, *constants, then=None, **attributes):
    x = np.asarray(x)
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    arrays = [numpy_helper.from_array(np.asarray(c), f"c{i}") for i, c in enumerate(constants)]
    domain = "ai.onnx.contrib" if op_type.startswith("Int64") else ""
    inputs = ["x", *(array.name for array in arrays)]
    nodes = [helper.make_node(op_type, inputs, ["y"], domain=domain, **attributes)]
    nodes += [helper.make_node(then, ["y"], ["z"], domain=domain)] if then else []
    graph = helper.make_graph(
        nodes,
        "foreign",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], kind, None)],
        arrays,
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.contrib", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), jst_ops.session_options())
    return session.run(None, {"x": x})[0]


def lists(window):
    names = ("kernel_shape", "strides", "pads", "dilations")
    values = (window.kernel, window.strides, window.pads, window.dilations)
    return {name: ",".join(map(str, value)) for name, value in zip(names, values, strict=True)}


@settings(max_examples=24)
@given(
    windows(), st.integers(1, 2), st.integers(0, 1), st.sampled_from([2**18, 1000, 1]), GENERATORS
)
def test_conv_equals_big_integers(window, group, rescale, scale, rng):
    x = rng.integers(-(2**34), 2**34, (2, 2, *(span + 1 for span in window.spans)))
    w = rng.integers(-(2**23), 2**23, (4, 2 // group, *window.kernel))
    bias = rng.integers(-(2**62), 2**62, 4)
    attributes = {**CONV, **lists(window), "group": group, "rescale": rescale}
    expected = reference.conv(x, w, window, group) + big(bias).reshape(-1, *[1] * (x.ndim - 2))
    actual = run("Int64Conv", x, w, bias, [scale], **attributes)
    assert np.array_equal(actual, expected // (scale if rescale else 1))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("strides", [(1, 1), (2, 3), (4, 2)])
def test_auto_pad_equals_float_conv(auto_pad, strides):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-9, 9, shape) for shape in [(1, 2, 8, 7), (3, 2, 2, 3), (3,)]]
    floats = (array.astype(np.float32) for array in arrays)
    attributes = {**CONV, **dict.fromkeys(POOL, ""), "auto_pad": auto_pad}
    attributes["strides"] = "{}, {}".format(*strides)
    expected = run("Conv", *floats, auto_pad=auto_pad, strides=strides)
    assert np.array_equal(run("Int64Conv", *arrays, [1], **attributes), expected)


@settings(max_examples=24)
@given(st.sampled_from([(), (2,), (3, 1), (3, 2)]), GENERATORS)
def test_gemm_honours_every_attribute(bias_shape, rng):
    a, b = rng.integers(-(2**30), 2**30, (3, 4)), rng.integers(-(2**28), 2**28, (4, 2))
    c = rng.integers(-(2**60), 2**60, bias_shape)
    alpha, beta = rng.choice([1, 1, 2, -0.5, 0.375, 0], 2).tolist()
    trans_a, trans_b, rescale = rng.integers(0, 2, 3).tolist()
    attributes = {"transA": trans_a, "transB": trans_b, "rescale": rescale}
    operands = (a.T if trans_a else a).copy(), b.T if trans_b else b
    actual = run("Int64Gemm", *operands, c, [77], alpha=alpha, beta=beta, **attributes)
    exact = (big(a) @ big(b) * Fraction(alpha) + big(c) * Fraction(beta)) / (77 if rescale else 1)
    assert actual.ravel().tolist() == [math.floor(value) for value in exact.flat]


@pytest.mark.parametrize("alpha", [2.0**-30, -(2.0**22), 3 / 128, 999_999.0])
def test_short_factors_and_powers_of_two_are_exact(alpha, caplog):
    result = run("Int64Gemm", [[2**40]], [[1]], 0, [1], **{**GEMM, "alpha": alpha})
    assert (result.item(), caplog.text) == (int(alpha * 2**40), "")


def test_a_factor_that_loses_digits_is_reported(caplog):
    assert run("Int64Gemm", [[1000]], [[1]], 0, [1], **{**GEMM, "alpha": 0.1}).item() == 100
    assert "alpha as 0.1." in caplog.text


@pytest.mark.parametrize(
    ("a", "b", "c", "scale", "expected"),
    [
        (HIGHEST, 1, 0, 1, HIGHEST),
        (LOWEST, 1, 0, 1, LOWEST),
        (HIGHEST, 2, -HIGHEST, 1, HIGHEST),
        (HIGHEST, -HIGHEST, -1, HIGHEST, LOWEST),
        (1, 1, HIGHEST, 2, 2**62),
    ],
)
def test_gemm_is_exact_at_the_limits(a, b, c, scale, expected):
    assert run("Int64Gemm", [[a]], [[b]], c, [scale], **{**GEMM, "rescale": 1}).item() == expected


@settings(max_examples=12)
@given(windows(pool=True), GENERATORS)
def test_pool_and_relu_keep_all_64_bits(window, rng):
    shape = (1, 2, *(span + 2 for span in window.spans))
    x = rng.choice([LOWEST, LOWEST + 1, -1, 2**53 + 1, HIGHEST - 1, HIGHEST], shape)
    assert np.array_equal(run("Int64MaxPool", x, **lists(window)), reference.max_pool(x, window))
    assert run("Int64Relu", x).ravel().tolist() == [max(v, 0) for v in x.ravel().tolist()]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Int64Gemm", ([[2**62]], [[2]], 0, [1]), GEMM),
        ("Int64Gemm", ([[1]], [[1]], HIGHEST, [1]), GEMM),
        ("Int64Gemm", ([[2**62]], [[1]], 0, [1]), {**GEMM, "alpha": 2.0}),
        ("Int64Gemm", ([[1]], [[1]], 0, [1]), {**GEMM, "alpha": math.inf}),
        ("Int64Gemm", ([[1, 2]], [[1]], 0, [1]), GEMM),
        ("Int64Gemm", ([[1]], [[1]], [1, 2], [1]), GEMM),
        ("Int64Gemm", ([[1]], [[1]], 0, [0]), {**GEMM, "rescale": 1}),
        ("Int64Conv", ([[[2**32]]], [[[2**31]]], [0], [1]), CONV),
        ("Int64Conv", ([[[1]]], [[[1]]], [0], [1]), {**CONV, "strides": "0"}),
        ("Int64Conv", ([[[1]]], [[[1]]], [0], [1]), {**CONV, "pads": "one"}),
        ("Int64Conv", ([[[1]]], [[[1]]], [0], [1]), {**CONV, "auto_pad": "SAME"}),
        ("Int64Conv", ([[[1]]], [[[1]]], [0], [1]), {**CONV, "group": 2}),
        ("Int64MaxPool", ([[[1]]],), {**POOL, "pads": "1,0"}),
        ("Int64Divide", ([1], [0]), {}),
        ("Int64Rescale", ([1], [-1]), {}),
        ("Int64Lookup", ([-1], [5, 6]), {}),
        ("Int64Piecewise", ([4], [0, 4], [0], [1]), {}),
        ("Int64Piecewise", ([3], [0, 4], [0], [2**62]), {}),
    ],
)
def test_without_an_exact_result_there_is_no_number_and_no_abort(
    op_type, inputs, attributes, caplog
):
    assert run(op_type, *inputs, then="Int64Relu", **attributes).shape == NO_RESULT
    assert [record.args[0] for record in caplog.records] == [op_type]


def test_the_scale_is_ignored_without_rescale():
    assert run("Int64Gemm", [[3]], [[5]], 1, [0], **GEMM).tolist() == [[16]]


def test_registering_the_kernels_leaves_the_choice_of_protobuf_alone():
    code = "import os, jst_ops; jst_ops.session_options(); print(*os.environ)"
    environment = {k: v for k, v in os.environ.items() if "PROTOCOL_BUFFERS" not in k}
    names = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert "PATH" in names and "PROTOCOL_BUFFERS" not in names
