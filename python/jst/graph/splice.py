"""Copying the body of a function, a branch or a loop into the graph around it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

import onnx_ir as ir

from jst.graph.edit import Builder


def splice(
    builder: Builder,
    body: ir.Graph,
    arguments: Sequence[ir.Value | None] = (),
    attributes: Mapping[str, ir.Attr] | None = None,
) -> list[ir.Value | None]:
    """Add a copy of `body` that reads `arguments`, and return its outputs, without shapes.

    `attributes` are those that a function's nodes refer to.
    """
    if len(arguments) > len(body.inputs):
        raise ValueError(f"its body has {len(body.inputs)} inputs, not {len(arguments)}")
    copier = _Copier(builder.prefix, attributes or {})
    copier.values.update(zip_longest(body.inputs, arguments))
    for name, value in body.initializers.items():
        if value not in copier.values and value.const_value is not None:
            copier.values[value] = builder.constant(value.const_value, f"{builder.prefix}/{name}")
    for node in body:
        builder.add(copier.node(node))
    return [copier.values.get(value, value) for value in body.outputs]


class _Copier:
    def __init__(self, prefix: str, attributes: Mapping[str, ir.Attr]) -> None:
        self.prefix, self.attributes = prefix, attributes
        self.values: dict[ir.Value | None, ir.Value | None] = {}

    def node(self, node: ir.Node) -> ir.Node:
        return ir.Node(
            node.domain,
            node.op_type,
            [self.values.get(value, value) for value in node.inputs],
            list(self._attributes(node)),
            overload=node.overload,
            outputs=[self._value(value) for value in node.outputs],
            name=f"{self.prefix}/{node.name or node.op_type}",
        )

    def _value(self, value: ir.Value) -> ir.Value:
        name = f"{self.prefix}/{value.name}" if value.name else ""
        kind = (
            ir.TensorType(value.dtype)
            if isinstance(value.type, ir.TensorType) and value.dtype
            else value.type
        )
        copy = self.values[value] = ir.Value(name=name, type=kind, const_value=value.const_value)
        return copy

    def _graph(self, graph: ir.Graph) -> ir.Graph:
        inputs = [self._value(value) for value in graph.inputs]
        weights = [self._value(v) for v in graph.initializers.values() if not v.is_graph_input()]
        nodes = [self.node(node) for node in graph]
        outputs = [self.values[value] or value for value in graph.outputs]
        return ir.Graph(inputs, outputs, nodes=nodes, initializers=weights, name=graph.name)

    def _attributes(self, node: ir.Node) -> Iterator[ir.Attr]:
        for name, attribute in node.attributes.items():
            source = attribute
            if attribute.is_ref():
                given = self.attributes.get(attribute.ref_attr_name or "")
                if given is None or given.value is None:
                    continue
                source = ir.Attr(name, given.type, given.value)
            if source.type == ir.AttributeType.GRAPH:
                yield ir.AttrGraph(name, self._graph(source.as_graph()))
            elif source.type == ir.AttributeType.GRAPHS:
                yield ir.AttrGraphs(name, [self._graph(graph) for graph in source.as_graphs()])
            else:
                yield source
