"""Rewriting a graph node by node. Names may clash until `UniqueNames` has run."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from jst.graph.constants import add_constant, constant_of, set_constant
from jst.graph.nodes import all_values, use_count, with_inner
from jst.tensors import Array

Operand = ir.Value | Array | Sequence[int] | int | None
"""A node's input. An array becomes an initializer, and so do Python integers, as int64."""


CHECKED = "jst.checked"
"""In the `meta` of a Clip, the range outside which it must fail and not clip."""

_Named = TypeVar("_Named", ir.Node, ir.Value)


def graph_of(node: ir.Node) -> ir.Graph:
    """The graph that holds a node."""
    assert node.graph is not None
    return node.graph


def remove(node: ir.Node) -> None:
    """Remove a node that nothing reads, and the initializers that only it read."""
    read = [value for reader in with_inner(node) for value in reader.inputs]
    if any(map(use_count, node.outputs)):
        raise ValueError(f"the output of {node.name} is still read")
    for reader in with_inner(node):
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
    """Makes the nodes that stand in for `node`; they follow it and are named after it.

    Those that are to feed it go `ahead` of it instead.
    """

    def __init__(self, node: ir.Node, *, ahead: bool = False, prefix: str | None = None) -> None:
        self.node, self.graph, self._ahead = node, graph_of(node), ahead
        self.prefix = prefix or node.name or node.op_type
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

    def checked(self, x: ir.Value, low: int, high: int) -> ir.Value:
        """The integers x, where one outside `low` to `high` is an error, as in ONNX Runtime."""
        if (known := constant_of(x)) is not None:
            if ((known < low) | (known > high)).any():
                raise ValueError(f"its input '{x.name}' must lie from {low} to {high}")
            return x
        dtype = (x.dtype or ir.DataType.INT64).numpy()
        clipped = self.op("Clip", x, np.array(low, dtype), np.array(high, dtype))
        self.nodes[-1].meta[CHECKED] = low, high
        return clipped

    def stack(self, pieces: Sequence[ir.Value | None], axis: int) -> ir.Value:
        """The pieces joined along a new axis, at opset 13 or later."""
        axes = self.value([axis])
        return self.op("Concat", *(self.op("Unsqueeze", p, axes) for p in pieces), axis=axis)

    def add(self, node: ir.Node) -> ir.Node:
        """Insert a node made elsewhere."""
        insert = self.graph.insert_before if self._ahead else self.graph.insert_after
        insert(self.nodes[-1] if self.nodes and not self._ahead else self.node, node)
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


def cast_input(graph: ir.Graph, value: ir.Value, dtype: ir.DataType) -> None:
    """Let the readers of a graph's input read it in another type."""
    readers = value.uses()
    cast = Builder(graph[0], ahead=True, prefix=value.name).op("Cast", value, to=int(dtype))
    cast.dtype, cast.shape = dtype, value.shape
    for reader, index in readers:
        reader.replace_input_with(index, cast)


class WeightsOutOfInputs(ir.passes.InPlacePass):
    """Take initializers off the list of inputs, where old exporters put them."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        inputs = list(model.graph.inputs)
        model.graph.inputs.clear()
        for value in inputs:
            if value.const_value is None:
                model.graph.inputs.append(value)
            else:
                set_constant(value, value.const_value)
        model.ir_version = max(model.ir_version, 4)
        return ir.passes.PassResult(model, len(inputs) != len(model.graph.inputs))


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
        self.values[value] = made = ir.Value(
            name=name, type=copy.copy(value.type), const_value=value.const_value
        )
        return made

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


class UniqueNames(ir.passes.InPlacePass):
    """Name the graph, every node and every value in use, uniquely across subgraphs.

    Inputs and outputs keep their names, and so does everything whose name is already unique.
    `onnx_ir`'s pass lets subgraphs share names, and names the outputs that a node omits.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        graphs = list(model.graphs())
        values = [*model.graph.inputs, *model.graph.outputs]
        values += (v for graph in graphs for v in all_values(graph) if v.name or use_count(v))
        modified = not all(graph.name for graph in graphs)
        for graph in graphs:
            graph.name = graph.name or "graph"
        modified |= _rename([n for graph in graphs for n in graph], lambda node: node.op_type)
        modified |= _rename(list(dict.fromkeys(values)), lambda _: "value")
        return ir.passes.PassResult(model, modified)


def _rename(items: Sequence[_Named], default: Callable[[_Named], str]) -> bool:
    owners = {item.name: item for item in reversed(items) if item.name}
    counts: Counter[str] = Counter()
    for item in items:
        if item.name and owners[item.name] is item:
            continue
        name = stem = item.name or default(item)
        while name == stem or name in owners:
            counts[stem] += 1
            name = f"{stem}_{counts[stem]}"
        item.name = name
        owners[name] = item
    return bool(counts)
