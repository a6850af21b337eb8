"""Nodes that do nothing."""

import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import input_at, is_op, required_input, use_count
from jst.graph.passes.base import NodePass


def is_training_dropout(node: ir.Node) -> bool:
    """Whether a node is a Dropout that may really drop values."""
    if not is_op(node, "Dropout") or input_at(node, 2) is None:
        return False
    training = constant_of(node.inputs[2])
    return training is None or bool(training.any())


class RemoveIdentities(NodePass):
    """Bypass Identity and inference-mode Dropout, unless they produce a graph output."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Identity", "Dropout") or is_training_dropout(node):
            return False
        if node.outputs[0].is_graph_output() or any(map(use_count, node.outputs[1:])):
            return False
        Builder(node).replace(required_input(node, 0))
        return True
