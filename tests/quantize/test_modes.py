import numpy as np
import onnx
import pytest

from jst import JstError, ModelError, OutOfRangeError, QuantizeOptions
from jst.int64 import ops
from jst.int64.file import to_proto
from tests.quantize.helpers import error_on, made_by, normal, parse, quantized, run, small_cnn
from tests.refusals import out_of_range

XS, NEW = normal(16, 1, 2, 6, 6), normal(16, 1, 2, 6, 6, seed=9)


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({}, 2**18),
        ({"scale_exponent": 14}, 2**14),
        ({"scale_base": 10, "scale_exponent": 4}, 10**4),
    ],
)
def test_one_scale_follows_the_contract(options, scale):
    model = small_cnn()
    graph = quantized(model, **options).graph
    proto = to_proto(graph)
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
    floats = {t.name: onnx.numpy_helper.to_array(t).astype(float) for t in model.graph.initializer}
    nodes = {node.op_type: node for node in proto.graph.node if node.domain == "ai.onnx.contrib"}
    assert {"Int64Conv", "Int64Gemm", "Int64Relu", "Int64MaxPool"} <= set(nodes)
    _, w, b, divisor = map(stored.get, nodes["Int64Conv"].input)
    assert np.array_equal(w, np.rint(floats["w"] * scale))
    assert np.array_equal(b, np.rint(floats["b"] * scale**2) + scale // 2)
    assert divisor.tolist() == [scale]
    assert [port.scale for port in (*graph.inputs, *graph.outputs)] == [scale, scale]
    assert error_on(model, graph, NEW) < 10 / scale


def test_without_data_the_limit_is_8192():
    graph = quantized(parse("(float[2] x) => (float[2] y) { y = Relu(x) }")).graph
    assert run(graph, [8191.5, -8191.5]).tolist() == [8191.5, 0]
    with pytest.raises(OutOfRangeError, match="'x'"):
        run(graph, [8193, 0])


def test_a_large_exponent_narrows_the_limit_or_names_the_node():
    model = small_cnn()
    graph = quantized(model, scale_exponent=26).graph
    assert 8 < graph.notes["limit"] < 8192
    assert error_on(model, graph, NEW) < 1e-6
    with pytest.raises(ModelError, match=r"(?s)'conv'.*--scale-exponent"):
        quantized(model, scale_exponent=31)


def test_no_rescale_leaves_the_product_scale():
    model = small_cnn()
    graph = quantized(model, no_rescale=["dense"]).graph
    assert graph.outputs[0].scale == 2**36
    assert error_on(model, graph, NEW) < 1e-4
    with pytest.raises(ModelError, match="Did you mean 'dense'"):
        quantized(model, no_rescale=["dens"])


def test_bits_follow_the_tolerance():
    model, bits = small_cnn(), []
    for tolerance in (1e-2, 1e-3, 1e-5):
        result = quantized(model, XS, tolerance=tolerance)
        assert result.accuracy.error == pytest.approx(error_on(model, result.graph, XS), abs=1e-6)
        assert result.accuracy.error <= tolerance
        assert error_on(model, result.graph, NEW) < 2 * tolerance
        bits.append(result.graph.notes["bits"])
    assert bits[0] < bits[1] < bits[2]


@pytest.mark.parametrize("xs", [XS, None], ids=["data", "no data"])
@pytest.mark.parametrize("options", [{"tolerance": 1e-8}, {"scale_exponent": 4}])
def test_an_unreachable_tolerance_is_refused(xs, options):
    with pytest.raises(ModelError, match="above the tolerance"):
        quantized(small_cnn(), xs, **options)


@pytest.mark.parametrize("magnitude", [1e-9, 1e-3, 1e6])
def test_each_tensor_gets_its_own_scale(magnitude):
    model = parse(
        "(float[1,8] x) => (float[1,4] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }",
        a=normal(8, 8) / magnitude**1.5,
        b=normal(8, 4) * magnitude,
    )
    xs = normal(16, 1, 8) * magnitude
    assert error_on(model, quantized(model, xs).graph, xs) <= 0.005


def test_the_overflow_message_gives_a_headroom_that_holds():
    model, large = small_cnn(), XS[np.abs(XS).reshape(16, -1).max(1).argmax()] * 9
    with out_of_range(r"(?s)'x' holds.*--headroom 9 would"):
        run(quantized(model, XS).graph, large)
    assert error_on(model, quantized(model, XS, headroom=9).graph, [large]) < 0.005


def test_an_input_range_is_exact():
    graph = quantized(small_cnn(), np.abs(XS) % 0.1, input_range=(0, 0.1)).graph
    run(graph, np.full(XS[0].shape, 0.1))
    for outside in (-0.001, 0.101):
        with pytest.raises(OutOfRangeError):
            run(graph, np.full(XS[0].shape, outside))


@pytest.mark.parametrize("xs", [None, np.clip(XS, -1, 1)])
def test_guaranteed_headroom_checks_only_the_input(xs):
    model = small_cnn()
    graph = quantized(model, xs, headroom="guaranteed", input_range=(-1, 1)).graph
    assert [check.op.subject for check in made_by(graph, ops.RangeCheck)] == ["x"]
    assert error_on(model, graph, np.sign(NEW)) < 0.005


def test_guaranteed_headroom_names_the_layer_that_it_cannot_prove():
    options = {"headroom": "guaranteed", "input_range": (-1, 1)}
    steps = " ".join(f"[dense{i}] m{i} = MatMul(h{i}, w) h{i + 1} = Relu(m{i})" for i in range(30))
    deep = parse(
        f"(float[1,32] x) => (float[1,32] h30) {{ h0 = Relu(x) {steps} }}", w=normal(32, 32) / 4
    )
    with pytest.raises(ModelError, match=r"Node 'dense\d+' needs"):
        quantized(deep, **options)
    with pytest.raises(ModelError, match="'log'"):
        quantized(parse("(float[2] x) => (float[2] y) { [log] y = Log(x) }"), **options)


def test_a_model_that_only_gives_a_label_is_still_made_accurate():
    model = parse(
        "(float[1,16] x) => (int64[1,1] y) { s = MatMul(x, w) y = ArgMax<axis = 1>(s) }",
        w=normal(16, 8),
    )
    graph = quantized(model, normal(4, 1, 16), tolerance=1e-5).graph
    assert error_on(model, graph, normal(300, 1, 16, seed=5)) == 0


def test_nan_inside_the_model_is_refused_by_node():
    with pytest.raises(JstError, match="'root' gives NaN"):
        quantized(parse("(float[2] x) => (float[2] y) { [root] y = Log(x) }"), -np.ones((1, 2)))


def test_unknown_dimensions_come_from_the_data():
    model = parse("(float[N,T] x) => (float[N,T] y) { y = Relu(x) }")
    assert quantized(model, normal(3, 1, 5)).graph.inputs[0].tensor.shape == (1, 5)
    with pytest.raises(JstError, match="one fixed shape"):
        quantized(model, [normal(1, 5), normal(1, 6)])


@pytest.mark.parametrize(
    "bad",
    [
        {"tolerance": 0},
        {"tolerance": float("nan")},
        {"headroom": 0.5},
        {"headroom": "guaranteed"},
        {"scale_base": 1},
        {"scale_exponent": -1},
        {"input_range": (1, 0)},
        {"cut_at": "name"},
    ],
)
def test_bad_options_are_refused(bad):
    with pytest.raises(JstError):
        QuantizeOptions(**bad)


def test_an_operator_that_onnx_defines_as_a_function_needs_no_lowering():
    model = parse("(float[1,2,4,4] x) => (float[1,2,4,4] y) { y = Attention(x, x, x) }")
    model.opset_import[0].version = 23
    xs = normal(8, 1, 2, 4, 4)
    assert error_on(model, quantized(model, xs).graph, xs) <= 0.005
