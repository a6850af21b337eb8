"""ONNX Runtime's own operators (`com.microsoft`), spelled out in standard ones."""

import inspect

import onnx_ir as ir

from jst.graph.edit import Builder
from jst.graph.nodes import use_count
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.contrib import fused, quantized  # noqa: F401 (they fill the table)
from jst.graph.passes.contrib.registry import EXPANSIONS

__all__ = ["EXPANSIONS", "ExpandContrib"]


class ExpandContrib(NodePass):
    """Expand each such node that has an expansion, at opset 21 or later."""

    def rewrite(self, node: ir.Node) -> bool:
        if node.domain != "com.microsoft" or node.op_type not in EXPANSIONS:
            return False
        expansion, builder = EXPANSIONS[node.op_type], Builder(node)
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        try:
            inspect.signature(expansion).bind(builder, *node.inputs, **attributes)
        except TypeError as error:
            raise LeftAlone(f"its inputs and attributes are not supported: {error}") from error
        made = expansion(builder, *node.inputs, **attributes)
        results = made if isinstance(made, list) else [made]
        for output in node.outputs[len(results) :]:
            if use_count(output):
                raise LeftAlone(f"its output '{output.name}' is not supported")
        builder.replace(*results)
        return True
