"""Models as ONNX Runtime's `quantize_static` and `quantize_dynamic` write them."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from jst.graph.runtime import Session
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import (
    agrees,
    assert_close,
    build,
    circuit_outputs,
    float_outputs,
    normal,
)
from tests.versions import wrong_in_old_runtimes

INT8, UINT8 = QuantType.QInt8, QuantType.QUInt8
IMAGES = [{"x": normal(1, 2, 4, 4, seed=n), "c": normal(4, 4, seed=n) > 0} for n in range(14)]
# The pool averages nine levels, since float noise would decide the ties of an even number.
NETWORK = """a = Conv<pads=[1,1,1,1]>(x, kernel, two) r = Relu(a) s = Add(r, x) g = Sigmoid(s)
    m = Mul(g, x) l = LeakyRelu<alpha=0.2>(m) w = Where(c, l, s) j = Concat<axis=1>(w, x)
    p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(j)
    q = MaxPool<kernel_shape=[2,2]>(p)
    t = GlobalAveragePool(p) f = Flatten(t) h = Gemm<transB=1, alpha=0.5>(f, dense, three)
    e = MatMul(h, square) y = Softmax(e)"""
WEIGHTS = {
    "kernel": normal(2, 2, 3, 3) / 3,
    "dense": normal(3, 4),
    "square": normal(3, 3),
    "two": normal(2),
    "three": normal(3),
}
STATIC = {
    *("QLinearConv", "QLinearAdd", "QLinearSigmoid", "QLinearMul", "QLinearLeakyRelu"),
    *("QLinearWhere", "QLinearConcat", "QLinearAveragePool", "QLinearGlobalAveragePool"),
    *("QGemm", "QLinearMatMul", "QLinearSoftmax"),
}


class Reader:
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def check(quantize, model, samples, written, folder):
    """The model that `quantize` writes has those operators, and is right on unseen samples."""
    onnx.save(model, folder / "float.onnx")
    quantize(folder / "float.onnx", folder / "quantized.onnx")
    model = onnx.load(folder / "quantized.onnx")
    assert written <= {node.op_type for node in model.graph.node}
    graph = quantize_graph(model, samples[2:]).graph
    for sample in samples[:2]:
        wanted = float_outputs(model, sample)
        assert_close(circuit_outputs(graph, sample), wanted)
        for name, shifted in Session(model, threads=1).run(sample).items():
            np.testing.assert_allclose(shifted, wanted[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel", "opset"),
    [
        (QuantFormat.QOperator, UINT8, UINT8, False, 12),
        (QuantFormat.QOperator, UINT8, INT8, True, 17),
        (QuantFormat.QOperator, INT8, INT8, True, 21),
        (QuantFormat.QDQ, INT8, INT8, True, 17),
        (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt16, False, 17),
        pytest.param(
            QuantFormat.QDQ,
            QuantType.QInt16,
            QuantType.QInt4,
            True,
            21,
            marks=wrong_in_old_runtimes("cannot write these 4-bit weights"),
        ),
    ],
)
def test_static(form, activations, weights, per_channel, opset, tmp_path):
    def quantize(source, target):
        types = {"activation_type": activations, "weight_type": weights, "reduce_range": True}
        extra = {"ForceQuantizeNoInputCheck": True, "UseQDQContribOps": opset < 21}
        quantize_static(
            source, target, Reader(IMAGES), form, None, per_channel, extra_options=extra, **types
        )

    model = build(NETWORK, IMAGES[0], outputs="y q", opset=opset, **WEIGHTS)
    written = STATIC if form == QuantFormat.QOperator else {"QuantizeLinear"}
    check(quantize, model, IMAGES, written, tmp_path)


def dynamic(**options):
    # Without `reduce_range`, ONNX Runtime's own products saturate on some processors.
    return lambda source, target: quantize_dynamic(source, target, reduce_range=True, **options)


@pytest.mark.parametrize(
    ("weights", "per_channel"),
    [
        (UINT8, False),
        pytest.param(INT8, True, marks=wrong_in_old_runtimes("has no ConvInteger for int8")),
    ],
)
def test_dynamic(weights, per_channel, tmp_path):
    model = build(NETWORK, IMAGES[0], outputs="y q", **WEIGHTS)
    quantize = dynamic(weight_type=weights, per_channel=per_channel)
    check(quantize, model, IMAGES, {"ConvInteger", "MatMulInteger"}, tmp_path)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_lstm(per_channel, tmp_path):
    body = 'y, h, c = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b)'
    samples = [{"x": normal(3, 2, 2, seed=n)} for n in range(12)]
    weights = {"w": normal(2, 12, 2), "r": normal(2, 12, 3), "b": normal(2, 24)}
    model = build(body, samples[0], outputs="y h c", **weights)
    check(dynamic(per_channel=per_channel), model, samples, {"DynamicQuantizeLSTM"}, tmp_path)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(("mask", "causal"), [("", 1), ("lengths", 0), ("mask", 1)])
def test_fused_transformer(mask, causal, quantized, tmp_path):
    body = f"""e, lengths = com.microsoft.EmbedLayerNormalization(
            ids, kinds, words, places, segments, gain, shift, mask)
        a = com.microsoft.Attention<num_heads=2, unidirectional={causal}>(e, w, b, {mask})
        n = com.microsoft.SkipLayerNormalization(a, e, gain, shift)
        g = com.microsoft.BiasGelu(n, shift) y = com.microsoft.FastGelu(g)""".replace(", )", ")")
    ids = np.random.default_rng(0).integers(0, 6, (12, 1, 4), np.int32)
    lengths = np.tri(4, dtype=np.int32)[[2, 1, *[0, 1, 2, 3, 3] * 2], None]
    samples = [{"ids": i, "kinds": i % 2, "mask": m} for i, m in zip(ids, lengths, strict=True)]
    tables = {"words": normal(6, 4), "places": normal(5, 4), "segments": normal(2, 4)}
    weights = {"gain": normal(4), "shift": normal(4, seed=1), "w": normal(4, 12), "b": normal(12)}
    model = build(body, samples[0], **tables, **weights)
    if quantized:
        quantize = dynamic(extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
        check(quantize, model, samples, {"QAttention", "QEmbedLayerNormalization"}, tmp_path)
    else:
        agrees(body, samples[0], samples[1:], **tables, **weights)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, b)",
        """q, s, z = DynamicQuantizeLinear(x)
        y = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, zeros, b)""",
    ],
)
@pytest.mark.parametrize("size", [1, 0])
def test_fused_dynamic_product_even_of_zeros(body, size):
    weights = {"w": np.uint8(normal(4, 3) * 30 + 128), "zeros": np.uint8([128, 120, 131])}
    seen = [{"x": normal(2, 4, seed=n)} for n in range(1, 9)]
    agrees(
        body, {"x": normal(2, 4) * size}, seen, scales=[0.01, 0.02, 0.03], b=normal(3), **weights
    )
