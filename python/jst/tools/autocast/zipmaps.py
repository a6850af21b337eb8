"""scikit-learn's outputs of dictionaries, which `load_model` turns into tensors, put back."""

import os
from collections.abc import Mapping

import onnx
import onnx_ir as ir

from jst.graph.edit import UniqueNames
from jst.graph.io import ModelSource, load_model, to_proto

ZipMaps = Mapping[str, tuple[onnx.NodeProto, onnx.ValueInfoProto]]


def find_zipmaps(source: ModelSource, model: ir.Model) -> ZipMaps:
    """Each ZipMap that made an output of `source`, from which `model` was loaded, by output."""
    if isinstance(source, ir.Model) or "ai.onnx.ml" not in model.opset_imports:
        return {}
    if not isinstance(source, onnx.ModelProto):
        source = onnx.load(os.fspath(source), "protobuf", load_external_data=False)
    nodes = {node.output[0]: node for node in source.graph.node if node.op_type == "ZipMap"}
    return {
        each.name: (nodes[each.name], each) for each in source.graph.output if each.name in nodes
    }


def with_zipmaps(model: ir.Model, zipmaps: ZipMaps) -> onnx.ModelProto:
    """The model as a proto whose outputs are dictionaries again."""
    model = load_model(model)
    places = {index: v.name for index, v in enumerate(model.graph.outputs) if v.name in zipmaps}
    for index, name in places.items():
        scores = model.graph.outputs[index]
        scores.name = f"{name}/scores"
        if scores.dtype != ir.DataType.FLOAT:
            model.graph.append(ir.node("Cast", [scores], {"to": int(ir.DataType.FLOAT)}))
            model.graph.outputs[index] = model.graph[-1].outputs[0]
    UniqueNames()(model)
    proto = to_proto(model)
    for index, name in places.items():
        node, declaration = zipmaps[name or ""]
        proto.graph.node.append(node)
        proto.graph.node[-1].input[0] = proto.graph.output[index].name
        proto.graph.output[index].CopyFrom(declaration)
    return proto
