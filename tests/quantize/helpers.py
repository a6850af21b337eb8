import numpy as np
import onnx
import onnxruntime

from jst.int64.evaluate import evaluate
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import quantize_graph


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
    session = onnxruntime.InferenceSession(model.SerializeToString())
    wanted = np.array([session.run(None, {"x": np.float32(x)})[0] for x in xs])
    return np.abs(np.array([run(graph, x) for x in xs]) - wanted).max() / np.abs(wanted).max()


def made_by(graph, op):
    return [tensor for tensor in graph.tensors if isinstance(tensor.op, op)]
