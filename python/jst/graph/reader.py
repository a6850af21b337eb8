"""From a parsed file to an `ir.Model`, refusing what is damaged or past the limits."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph import limits
from jst.graph.sparse import dense

_Body = onnx.GraphProto | onnx.FunctionProto


def read_proto(proto: onnx.ModelProto, folder: Path | None) -> ir.Model:
    """Take over `proto`, whose external data lies in `folder`."""
    bodies = [body for top in (proto.graph, *proto.functions) for body in _bodies(top, 0)]
    limits.NODES.check(sum(len(body.node) for body in bodies), "The model has")
    for body in bodies:
        _densify(body)
        _drop_map_types(body)
    model = ir.serde.deserialize_model(proto)
    if folder is not None:
        ir.external_data.set_base_dir(model.graph, folder)
    return model


def _bodies(body: _Body, depth: int) -> Iterator[_Body]:
    limits.NESTING.check(depth, "The model has")
    yield body
    for node in body.node:
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _bodies(graph, depth + 1)


def _densify(body: _Body) -> None:
    if isinstance(body, onnx.GraphProto):
        body.initializer.extend(map(dense, body.sparse_initializer))
        body.ClearField("sparse_initializer")
    for node in body.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("sparse_tensor"):
                tensor = dense(attribute.sparse_tensor)
                attribute.CopyFrom(onnx.helper.make_attribute("value", tensor))


def _drop_map_types(body: _Body) -> None:
    """`onnx_ir` has no map type; `DropZipMap` gives such an output a tensor's."""
    for info in (*body.value_info, *(body.output if isinstance(body, onnx.GraphProto) else ())):
        if info.type.HasField("map_type") or info.type.sequence_type.elem_type.HasField("map_type"):
            info.ClearField("type")
