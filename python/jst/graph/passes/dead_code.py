"""Removal of whatever no output depends on."""

import onnx_ir as ir
from onnx_ir.passes import common

from jst.graph.edit import drop_if_unused, remove
from jst.graph.nodes import is_op, subgraphs, use_count

# Operators that compute the same with fewer outputs.
_SPARE_OUTPUTS = ("Dropout", "MaxPool", "LayerNormalization", "LSTM", "GRU", "RNN", "Unique")


class RemoveDeadCode(ir.passes.InPlacePass):
    """Remove unread nodes, optional outputs, initializers and functions. Inputs stay.

    `onnx_ir`'s pass adds `training_mode` to BatchNormalization, which changes tuning caches' keys.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = _prune(model.graph)
        if model.functions:
            modified |= common.RemoveUnusedFunctionsPass()(model).modified  # type: ignore[no-untyped-call]
        return ir.passes.PassResult(model, modified)


def _prune(graph: ir.Graph) -> bool:
    before = len(graph), len(graph.initializers)
    modified = False
    for node in reversed(graph):
        if not any(map(use_count, node.outputs)):
            remove(node)
            continue
        while node.inputs and node.inputs[-1] is None:
            node.resize_inputs(len(node.inputs) - 1)
        while is_op(node, *_SPARE_OUTPUTS) and not use_count(node.outputs[-1]):
            node.resize_outputs(len(node.outputs) - 1)
            modified = True
        for subgraph in subgraphs(node):
            modified |= _prune(subgraph)
    for value in list(graph.initializers.values()):
        drop_if_unused(value)
    return modified or before != (len(graph), len(graph.initializers))
