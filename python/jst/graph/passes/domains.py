"""Standard operators that an exporter put in ONNX Runtime's own domain."""

import onnx_ir as ir

from jst.graph.nodes import schema_at
from jst.graph.passes.base import NodePass

# ONNX Runtime defines these itself, with other inputs or results than ONNX does.
_OTHER_MEANING = ("Attention", "RotaryEmbedding", "Unique", "Pad", "GatherND")


class StandardDomain(NodePass):
    """Move `com.microsoft` nodes to the default domain, if the model's opset has the operator."""

    def rewrite(self, node: ir.Node) -> bool:
        if node.domain != "com.microsoft" or node.op_type in _OTHER_MEANING:
            return False
        if (schema := schema_at(node.op_type, self.model.opset_imports.get("", 1))) is None:
            return False
        fits = schema.min_input <= len(node.inputs) <= schema.max_input
        if not fits or not node.attributes.keys() <= schema.attributes.keys():
            return False
        node.domain, node.version = "", None
        return True
