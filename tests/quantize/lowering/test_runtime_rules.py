"""Where ONNX Runtime refuses an input, or reads an operator otherwise than ONNX defines it."""

from itertools import product

import numpy as np
import onnx
import pytest

from jst.errors import DataError, OutOfRangeError
from jst.int64.evaluate import evaluate
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import (
    agrees,
    assert_close,
    build,
    circuit_outputs,
    float_outputs,
    floats,
    lowered_outputs,
    normal,
)
from tests.versions import wrong_in_old_runtimes

LOWEST = float(np.finfo(np.float32).min)
WEIGHTS = {
    **{f"w{gates}": normal(1, 2 * gates, 2) for gates in (1, 3, 4)},
    **{"table": normal(3, 2), "angles": normal(3, 1), "gain": normal(2), "fused": normal(2, 6)},
}
STEPS, HEADS = normal(3, 1, 2), normal(1, 1, 3, 2)
COUNTED = {
    "RNN": ("h, y = RNN<hidden_size=2>(x, w1, w1, , n)", STEPS, np.int32([3]), [4, -1]),
    "GRU": ("h, y = GRU<hidden_size=2>(x, w3, w3, , n)", STEPS, np.int32([3]), [4, -1]),
    "LSTM": ("h, y = LSTM<hidden_size=2>(x, w4, w4, , n)", STEPS, np.int32([3]), [4, -1]),
    "columns": ("y = ai.onnx.ml.ArrayFeatureExtractor(x, n)", normal(2, 3), np.array([2]), [3, -1]),
    "fused attention": (
        "y = com.microsoft.Attention<num_heads=1>(x, fused, bias, n)",
        normal(1, 3, 2),
        np.int32([2]),
        [-1],
    ),
    "fused embedding": (
        "e, m = com.microsoft.EmbedLayerNormalization(n, , table, table, , gain, gain) "
        "y = Add(e, x)",
        normal(2),
        np.int32([[2]]),
        [3, -1],
    ),
    "positions": ("y = RotaryEmbedding(x, angles, angles, n)", HEADS, np.array([[2] * 3]), [3, -1]),
    "keys": ("y = Attention(x, x, x, , , , n)", HEADS, np.array([3]), [4, -1]),
}
OLD = wrong_in_old_runtimes("lacks these operators, or their checks")


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=OLD if x in ("positions", "keys") else ()) for x in COUNTED]
)
def test_a_length_or_an_index_that_the_runtime_refuses_is_an_error(case):
    body, x, n, refused = COUNTED[case]
    opset = 24 if case in ("positions", "keys") else 21
    model = build(body, {"x": x, "n": n}, opset=opset, bias=normal(6), **WEIGHTS)
    seen = [{"x": x * size, "n": n - less} for size in (1, -1) for less in (0, 1)]
    graph = quantize_graph(model, seen).graph
    assert_close(circuit_outputs(graph, seen[0]), float_outputs(model, seen[0]))
    for number in refused:
        with pytest.raises(OutOfRangeError):
            evaluate(graph, {"x": x, "n": np.full_like(n, number)})


def test_a_binarizer_takes_no_nan_even_beside_an_imputer():
    body = """y = ai.onnx.ml.Binarizer(x)
        z = ai.onnx.ml.Imputer<imputed_value_floats=[1.0], replaced_value_float=nan>(x)"""
    with pytest.raises(DataError, match="missing"):
        lowered_outputs(build(body, {"x": floats(1)}, outputs="y z"), {"x": floats(np.nan)})


@wrong_in_old_runtimes("has no Attention, or gives a closed row no zeros")
@pytest.mark.parametrize("low", [-np.inf, LOWEST, -1e9, -1e4])
def test_causal_attention_with_left_padding(low):
    body = "k = Expand(m, square) b = Where(k, zero, low) y = Attention<is_causal=1>(x, x, x, b)"
    sample = {"x": HEADS, "m": np.array([False, True, True])}
    seen = [{"x": normal(1, 1, 3, 2, seed=n), "m": np.arange(3) <= n % 3} for n in range(1, 13)]
    model = build(body, sample, opset=23, square=[3, 3], zero=0.0, low=low)
    graph = quantize_graph(model, seen).graph
    assert_close(circuit_outputs(graph, sample), float_outputs(model, sample))


@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 2, 0]])
def test_a_quantized_pool_divides_by_its_whole_kernel(pads):
    for counts, last, size in product((0, 1), (0, 1), (5, 6)):
        window = f"kernel_shape=[3,3], strides=[2,2], pads={pads}, ceil_mode=1"
        options = f"{window}, count_include_pad={counts}, channels_last={last}"
        sample = {"x": np.random.default_rng(0).integers(0, 256, (1, 4, size, size), np.uint8)}
        body = f"y = com.microsoft.QLinearAveragePool<{options}>(x, unit, zero, unit, zero)"
        model = build(body, sample, unit=0.05, zero=np.uint8(20))
        model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
        found, expected = lowered_outputs(model, sample), float_outputs(model, sample)
        np.testing.assert_allclose(found["y"], expected["y"], atol=1)


@pytest.mark.parametrize("scales", [(1.1, 1.1), (1, 1), (1.1, 2), (1, 2)])
@pytest.mark.parametrize("mode", ["half_pixel", "tf_crop_and_resize"])
@pytest.mark.parametrize("kind", ['mode="linear"', 'mode="cubic", antialias=1'])
def test_a_resize_that_keeps_the_length_of_an_axis(kind, mode, scales):
    body = f'y = Resize<{kind}, coordinate_transformation_mode="{mode}">(x, roi, scales)'
    roi = floats(0, 0, 0.1, 0.2, 1, 1, 0.8, 0.9)
    agrees(body, {"x": normal(1, 1, 4, 5)}, roi=roi, scales=floats(1, 1, *scales))
