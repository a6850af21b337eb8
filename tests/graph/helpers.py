"""Small models from ONNX's text syntax, and plain ONNX Runtime as the right value."""

import numpy as np
import onnx
import onnxruntime as ort

from jst.graph.io import check_model, input_specs, to_proto
from jst.graph.nodes import all_values, static_shape
from jst.graph.prepare import prepare


def parse(text, opset=18, **weights):
    """A model from a graph's text, with arrays as further initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "ai.onnx.ml": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def sample_for(model):
    specs = enumerate(input_specs(model))
    return {s.name: np.asarray(2 * normal(*s.shape, seed=i)).astype(s.dtype) for i, s in specs}


def run_plain(proto, sample):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else str(proto)
    session = ort.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, sample), strict=True))


def ops(model):
    return [node.op_type for node in model.graph]


def assert_same(expected, actual, tolerance=1e-5):
    assert list(expected) == list(actual)
    for name, value in expected.items():
        assert (value.shape, value.dtype) == (actual[name].shape, actual[name].dtype)
        if value.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], value, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual[name], value)


def assert_prepared(model):
    """What `prepare` promises of a model that it can handle whole."""
    check_model(model)
    assert model.opset_imports[""] >= 18 and not model.functions
    names = [node.name for node in model.graph]
    assert all(names) and len(set(names)) == len(names)
    for value in all_values(model.graph):
        assert not value.name or (value.dtype is not None and static_shape(value) is not None)
    for node in model.graph:
        constant = all(value is None or value.is_initializer() for value in node.inputs)
        assert not constant or node.op_type.startswith(("DequantizeLinear", "Random"))


def prepared(proto, sample=None, tolerance=1e-5, **options):
    """Prepare a model, and check that it keeps its promises and its outputs."""
    model = prepare(proto, **options)
    assert_prepared(model)
    sample = sample or sample_for(model)
    assert_same(run_plain(proto, sample), run_plain(to_proto(model), sample), tolerance)
    return model
