import numpy as np
import onnx
import onnxruntime

from jst.int64.evaluate import evaluate
from jst.quantize.measure import real_outputs
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import circuit_outputs


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {text}')
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    return model


def normal(*shape, seed=0, spread=1.0):
    return np.random.default_rng(seed).normal(0, spread, shape).astype(np.float32)


def small_cnn():
    return parse(
        """(float[1,2,6,6] x) => (float[1,3] y) {
            [conv] c = Conv<pads = [1,1,1,1]>(x, w, b)
            [relu] r = Relu(c)
            [pool] p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r)
            [flatten] f = Flatten(p)
            [dense] y = Gemm<transB = 1>(f, m, k)
        }""",
        w=normal(4, 2, 3, 3, seed=1, spread=0.3),
        b=normal(4, seed=2),
        m=normal(3, 36, seed=3, spread=0.2),
        k=normal(3, seed=4),
    )


def quantized(model, xs=None, **options):
    data = None if xs is None else [{"x": x} for x in xs]
    return quantize_graph(model, data, QuantizeOptions(**options))


def run(graph, x):
    port = graph.outputs[0]
    return port.decode(evaluate(graph, {"x": np.float32(x)})[port.spec.name])


def error_on(model, graph, xs):
    """The error of the first output against float ONNX Runtime, computed apart from jst's meter."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or int8 sums saturate.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    wanted = np.array([session.run(None, {"x": np.float32(x)})[0] for x in xs])
    return np.abs(np.array([run(graph, x) for x in xs]) - wanted).max() / np.abs(wanted).max()


def made_by(graph, op):
    return [tensor for tensor in graph.tensors if isinstance(tensor.op, op)]


def faults(model, graph, xs):
    """What is over 1% of its own column's peak from float ONNX Runtime, or 0.5% of labels.

    Probabilities count as they are.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results = [real_outputs(graph, evaluate(graph, {"x": x})) for x in xs]
    found = {}
    for name in results[0]:
        wanted = np.array([session.run([name], {"x": x})[0] for x in xs])
        got = np.array([result[name] for result in results])
        if wanted.dtype.kind != "f":
            error, limit = np.mean(wanted != got), 0.005
        else:
            gaps, sizes = (np.abs(a).reshape(-1, wanted.shape[-1]) for a in (got - wanted, wanted))
            peaks = np.where(sizes.any(0) & ("prob" not in name), sizes.max(0), 1)
            error, limit = (gaps.max(0) / peaks).max(), 0.01
        if not error <= limit:
            found[name] = error
    return found


def assert_right(model, graph, xs, *, circuit=True):
    """No faults on these samples, and the stored model and its circuit give the same."""
    assert not faults(model, graph, xs)
    if circuit:
        wanted = real_outputs(graph, evaluate(graph, {"x": xs[0]}))
        np.testing.assert_equal(circuit_outputs(graph, {"x": xs[0]}), wanted)
