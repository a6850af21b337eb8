"""Rewriting a graph node by node. Names may clash until `UniqueNames` has run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph.constants import add_constant
from jst.graph.nodes import subgraphs, use_count
from jst.tensors import Array

Operand = ir.Value | Array | Sequence[int] | int | None
"""A node's input. An array becomes an initializer, and so do Python integers, as int64."""


def graph_of(node: ir.Node) -> ir.Graph:
    """The graph that holds a node."""
    assert node.graph is not None
    return node.graph


def remove(node: ir.Node) -> None:
    """Remove a node that nothing reads, and the initializers that only it read."""
    inner = [child for graph in subgraphs(node) for child in graph.all_nodes()]
    read = [value for reader in (node, *inner) for value in reader.inputs]
    if any(map(use_count, node.outputs)):
        raise ValueError(f"the output of {node.name} is still read")
    for reader in (node, *inner):
        reader.resize_inputs(0)
    graph_of(node).remove(node)
    for value in read:
        drop_if_unused(value)


def drop_if_unused(value: ir.Value | None) -> None:
    """Forget an initializer that nothing reads."""
    if value is None or not value.is_initializer() or value.is_graph_input() or use_count(value):
        return
    assert value.graph is not None and value.name is not None
    del value.graph.initializers[value.name]


class Builder:
    """Makes the nodes that stand in for `node`; they follow it and are named after it."""

    def __init__(self, node: ir.Node) -> None:
        self.node = node
        self.graph = graph_of(node)
        self.prefix = node.name or node.op_type
        self.nodes: list[ir.Node] = []
        self._fresh: set[ir.Value] = set()

    def constant(self, data: Array | ir.TensorProtocol, name: str = "") -> ir.Value:
        """A new initializer."""
        value = add_constant(self.graph, name or f"{self.prefix}/constant", data)
        self._fresh.add(value)
        return value

    def value(self, operand: Operand) -> ir.Value | None:
        """An operand as a node's input."""
        if operand is None or isinstance(operand, ir.Value):
            return operand
        is_array = isinstance(operand, np.ndarray | np.generic)
        return self.constant(np.asarray(operand, None if is_array else np.int64))

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """The output of a new node of the default domain."""
        return self.ops(1, op_type, *inputs, **attributes)[0]

    def ops(self, count: int, op_type: str, *inputs: Operand, **attributes: Any) -> list[ir.Value]:
        """The first `count` outputs of a new node of the default domain."""
        name, values = f"{self.prefix}/{op_type}", [self.value(each) for each in inputs]
        node = ir.node(op_type, values, attributes, num_outputs=count, name=name)
        for output in node.outputs:
            output.name = name
        return list(self.add(node).outputs)

    def stack(self, pieces: Sequence[ir.Value | None], axis: int) -> ir.Value:
        """The pieces joined along a new axis, at opset 13 or later."""
        axes = self.value([axis])
        return self.op("Concat", *(self.op("Unsqueeze", p, axes) for p in pieces), axis=axis)

    def add(self, node: ir.Node) -> ir.Node:
        """Insert a node made elsewhere."""
        self.graph.insert_after(self.nodes[-1] if self.nodes else self.node, node)
        self.nodes.append(node)
        self._fresh.update(node.outputs)
        return node

    def replace(self, *results: ir.Value | None) -> None:
        """Remove the node; `results` take over its outputs' readers and, if new, their names."""
        for old, new in zip(self.node.outputs, results, strict=False):
            if new is not None and use_count(old):
                self._take_over(old, new)
        remove(self.node)
        for value in self._fresh:
            drop_if_unused(value)

    def _take_over(self, old: ir.Value, new: ir.Value) -> None:
        clash = new.is_initializer() and self.graph.initializers.get(old.name or "", new) is not new
        renamable = new in self._fresh and not clash
        if old.is_graph_output() and not renamable:
            new, renamable = self.op("Identity", new), True
        if renamable:
            self._fresh.remove(new)
            new.name = old.name
            new.type = new.type or old.type
            new.shape = old.shape if new.shape is None else new.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
