"""Products whose pairs of terms pass 16 bits, against numpy's integers."""

import numpy as np
import pytest

from jst.graph.runtime import Session
from tests.quantize.lowering.helpers import build

W = np.int8([[127, -128, 100]] * 16)
SCALES = {"one": 1.0, "large": 8192.0}
FLOAT_RESULTS = [
    "s = MatMulInteger(x, w) y = Cast<to=1>(s)",
    "s = MatMulInteger(x, w, zero, nought) y = Cast<to=1>(s)",
    "s = ConvInteger(image, filters) f = Flatten(s) y = Cast<to=1>(f)",
    "y = com.microsoft.MatMulIntegerToFloat(x, w, one, one)",
    "y = com.microsoft.QGemm(x, one, zero, w, one, nought)",
]
ROUNDED_RESULTS = [
    "y = QLinearMatMul(x, one, zero, w, one, nought, large, middle)",
    "s = QLinearConv(image, one, zero, filters, one, nought, large, middle) y = Flatten(s)",
    "s = com.microsoft.QGemm(x, one, zero, w, one, nought, , large, middle)"
    " y = DequantizeLinear(s, one)",
]


def run(body, dtype):
    """The result for the largest inputs, their exact sums, and the result's zero point."""
    limits = np.iinfo(dtype)
    x, middle = np.full((1, 16), limits.max, dtype), limits.min + 131
    sample = {"x": x, "image": x.reshape(1, 16, 1, 1)}
    zeros = {"zero": dtype(0), "nought": np.int8(0), "middle": dtype(middle)}
    model = build(body, sample, w=W, filters=W.T.reshape(3, 16, 1, 1), **SCALES, **zeros)
    return Session(model).run(sample)["y"], x.astype(int) @ W, middle


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("body", FLOAT_RESULTS)
def test_sums_do_not_saturate(body, dtype):
    found, sums, _ = run(body, dtype)
    np.testing.assert_array_equal(found, sums)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("body", ROUNDED_RESULTS)
def test_a_rounded_result_keeps_its_zero_point(body, dtype):
    found, sums, zero_point = run(body, dtype)
    np.testing.assert_array_equal(found, np.rint(sums / SCALES["large"]) + zero_point)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, one)",
        "q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z) y = Cast<to=1>(m)",
    ],
)
def test_an_operand_that_is_quantized_on_the_way(body):
    sample = {"x": np.full((1, 16), 255, np.float32)}
    found = Session(build(body, sample, w=W, **SCALES)).run(sample)["y"]
    np.testing.assert_array_equal(found, sample["x"] @ W)
