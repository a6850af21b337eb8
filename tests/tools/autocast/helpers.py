"""Small models in ONNX's text syntax, and checks that do not go through jst."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from jst import convert_to_mixed_precision
from jst.data.samples import read_samples
from jst.graph.io import check_model, input_specs, load_model
from jst.tools.equivalence import Baseline

FP32, FP16, BF16 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16
LOW = {"fp16": FP16, "bf16": BF16}


def build(graph, opset=18, imports="", **weights):
    """Nodes are named after their first output; Python lists become float32 weights."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}{imports}]> g {graph}'
    )
    for body in graphs(model.graph):
        for node in body.node:
            node.name = node.output[0]
    for name, value in weights.items():
        array = value if isinstance(value, np.ndarray | np.generic) else np.float32(value)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def run(model, feed):
    """Outputs by name: from ONNX Runtime, or from the reference evaluator for bf16."""
    types = tensor_types(model)
    to_numpy = onnx.helper.tensor_dtype_to_np_dtype
    feed = {name: np.asarray(value).astype(to_numpy(types[name])) for name, value in feed.items()}
    if BF16 in types.values():
        results = ReferenceEvaluator(model).run(None, feed)
    else:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        results = ort.InferenceSession(model.SerializeToString(), options).run(None, feed)
    # Copies, since an old ONNX Runtime's results can point into the feed.
    return {y.name: np.array(value) for y, value in zip(model.graph.output, results, strict=True)}


def assert_close(original, result, feed, tolerance=None):
    onnx.checker.check_model(result, full_check=True)
    tolerance = tolerance or (3e-2 if BF16 in tensor_types(result).values() else 3e-3)
    wanted, got = run(original, feed), run(result, feed)
    assert list(got) == list(wanted)
    for name, value in wanted.items():
        assert got[name].shape == value.shape
        slack = (
            tolerance * np.abs(np.float64(value)).max(initial=0)
            if "float" in value.dtype.name
            else 0
        )
        np.testing.assert_allclose(np.float64(got[name]), np.float64(value), rtol=0, atol=slack)


def converted(model, feed=None, *, within=None, entry=convert_to_mixed_precision, **options):
    """Convert, and check validity and values on `feed`, by default random."""
    before = model.SerializeToString()
    result = entry(model, **options)
    assert model.SerializeToString() == before
    shapes = {
        i.name: [d.dim_value or 1 for d in i.type.tensor_type.shape.dim] for i in result.graph.input
    }
    random = {name: uniform(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    assert_close(model, result, random | (feed or {}), within)
    return result


def tensor_types(model):
    types = {}
    for graph in graphs(onnx.shape_inference.infer_shapes(model).graph):
        infos = (*graph.value_info, *graph.input, *graph.output)
        types |= {info.name: info.type.tensor_type.elem_type for info in infos}
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return types


def nodes(model, op_type=None):
    every = (node for graph in graphs(model.graph) for node in graph.node)
    return [node for node in every if op_type in (None, node.op_type)]


def input_types(model, name):
    types = tensor_types(model)
    return [types.get(each) for each in next(n for n in nodes(model) if n.name == name).input]


def fp32_nodes(model):
    """The nodes, other than casts, whose first result is FP32."""
    types = tensor_types(model)
    return {n.name for n in nodes(model) if n.op_type != "Cast" and types[n.output[0]] == FP32}


def weights(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def opset(model):
    return next(each.version for each in model.opset_import if each.domain == "")


def compare_models(original, result, data=None):
    original, result = load_model(original), load_model(result)
    check_model(result)
    samples = None if data is None else read_samples(data, input_specs(original))
    return Baseline(original, samples).compare(result)
