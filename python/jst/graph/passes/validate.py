"""Refusing nodes that break their operator's definition, before any pass relies on it."""

import onnx
import onnx_ir as ir

from jst.graph.nodes import schema_of
from jst.graph.passes.base import NodePass
from jst.graph.passes.shapes import signature


class Validate(NodePass):
    """Check the inputs, outputs and attributes of standard nodes."""

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = onnx.IR_VERSION
        self._context.opset_imports = dict(model.opset_imports)

    def rewrite(self, node: ir.Node) -> bool:
        schema = schema_of(node, self.model)
        if schema is None or schema.deprecated:
            return False
        proto = signature(node)[0]
        for attribute in proto.attribute:
            if attribute.HasField("g"):  # Its nodes have their own turn.
                attribute.g.CopyFrom(onnx.GraphProto(name="body"))
        try:
            onnx.checker.check_node(proto, self._context)
        except onnx.checker.ValidationError as error:
            raise ValueError(str(error).splitlines()[0]) from error
        return False
