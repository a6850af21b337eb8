"""Running a surgery, and comparing its result with the original in plain ONNX Runtime."""

import numpy as np
import onnx

import jst
from jst.graph.io import load_model
from jst.graph.traits import RESHAPES
from tests.graph.helpers import assert_same, run_plain, sample_for

PIPELINE = "make-dla-compatible"


def operated(name, proto, sample=None, close=1e-5, **options):
    """The result of a surgery, which must be valid and give the same values."""
    result = jst.run_graph_surgery(name, proto, **options)
    onnx.checker.check_model(result, full_check=True)
    names = [node.name for node in result.graph.node]
    assert all(names) and len(set(names)) == len(names)
    sample = sample or sample_for(load_model(proto))
    assert_same(run_plain(proto, sample), run_plain(result, sample), close)
    return result


def ops(proto):
    return [node.op_type for node in proto.graph.node]


def only(proto, op_type):
    [node] = [node for node in proto.graph.node if node.op_type == op_type]
    return node


def attribute(node, name):
    [found] = [each for each in node.attribute if each.name == name]
    return onnx.helper.get_attribute_value(found)


def weights(proto):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}


def tensors(proto):
    """The type and shape of every tensor, as ONNX infers them afresh."""
    bare = onnx.ModelProto.FromString(proto.SerializeToString())
    del bare.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(bare, strict_mode=True).graph
    found = {name: (array.dtype, array.shape) for name, array in weights(proto).items()}
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind = value.type.tensor_type
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        found[value.name] = dtype, tuple(dim.dim_value or None for dim in kind.shape.dim)
    return found


def assert_4d_inside(proto):
    """Every computed tensor has rank 4, but inputs and outputs that a reshape touches."""
    known, stored = tensors(proto), weights(proto)
    boundary = {value.name for value in (*proto.graph.input, *proto.graph.output)}
    for node in proto.graph.node:
        for name in filter(None, (*node.input, *node.output)):
            if name not in stored and not (name in boundary and node.op_type in RESHAPES):
                assert len(known[name][1]) == 4 and None not in known[name][1], (node.name, name)
