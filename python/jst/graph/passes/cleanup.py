"""Removing what does nothing: dead code, identities, chains of reshapes, Constant nodes."""

import onnx_ir as ir
from onnx_ir.passes import common

from jst.graph.constants import tensor_of
from jst.graph.edit import Builder, drop_if_unused, remove
from jst.graph.nodes import (
    is_op,
    is_random,
    made_by,
    required_input,
    static_shape,
    subgraphs,
    use_count,
)
from jst.graph.passes.base import NodePass
from jst.graph.traits import RESHAPES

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


class RemoveIdentities(NodePass):
    """Bypass Identity and inference-mode Dropout, unless they produce a graph output."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Identity", "Dropout") or is_random(node):
            return False
        if node.outputs[0].is_graph_output() or any(map(use_count, node.outputs[1:])):
            return False
        Builder(node).replace(required_input(node, 0))
        return True


class CollapseReshapes(NodePass):
    """Make one Reshape of a chain, or none if it ends in the shape that it began with.

    Only chains with static shapes at both ends change, and graph outputs keep a producer.
    """

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, *RESHAPES):
            return False
        middle = required_input(node, 0)
        shape, first = static_shape(node.outputs[0]), made_by(middle, *RESHAPES)
        source = required_input(first or node, 0)
        if shape is None or 0 in shape:
            return False
        builder = Builder(node)
        same = [value for value in (source, middle) if static_shape(value) == shape]
        if same and not node.outputs[0].is_graph_output():
            builder.replace(same[0])
        elif first is not None and static_shape(source) is not None:
            merged = ir.node("Reshape", [source, builder.value(shape)], name=node.name)
            builder.replace(builder.add(merged).outputs[0])
        else:
            return False
        if first is not None and not use_count(middle):
            remove(first)
        return True


class ConstantsToInitializers(NodePass):
    """Replace Constant nodes with initializers. Sparse ones were made dense on loading."""

    def rewrite(self, node: ir.Node) -> bool:
        tensor = tensor_of(node.outputs[0]) if is_op(node, "Constant") else None
        if tensor is None:
            return False
        builder = Builder(node)
        builder.replace(builder.constant(tensor, node.outputs[0].name or ""))
        return True
