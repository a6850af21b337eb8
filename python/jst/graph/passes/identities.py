"""Nodes that do nothing."""

import onnx_ir as ir

from jst.graph.edit import Builder
from jst.graph.nodes import is_op, is_random, required_input, use_count
from jst.graph.passes.base import NodePass


class RemoveIdentities(NodePass):
    """Bypass Identity and inference-mode Dropout, unless they produce a graph output."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Identity", "Dropout") or is_random(node):
            return False
        if node.outputs[0].is_graph_output() or any(map(use_count, node.outputs[1:])):
            return False
        Builder(node).replace(required_input(node, 0))
        return True
