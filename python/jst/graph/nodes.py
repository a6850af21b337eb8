"""Small questions about nodes and values."""

import difflib
from collections.abc import Iterator, Sequence
from functools import cache

import onnx
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import constant_of
from jst.tensors import Shape

HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
FLOATS = (ir.DataType.FLOAT, *HALVES)
"""The types of float that models are mixed or tuned in."""
_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether `node` is one of these operators of the default domain."""
    return node is not None and node.domain == "" and node.op_type in op_types


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that computes a value, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def is_random(node: ir.Node) -> bool:
    """Whether a node may draw random numbers, as Dropout does in training mode."""
    if is_op(node, "Dropout") and input_at(node, 2) is not None:
        training = constant_of(node.inputs[2])
        return training is None or bool(training.any())
    return is_op(node, *_RANDOM)


def describe(node: ir.Node) -> str:
    """A node as messages name it."""
    return f"{node.op_type} node '{node.name}'"


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input."""
    return node.inputs[index] if index < len(node.inputs) else None


def required_input(node: ir.Node, index: int) -> ir.Value:
    """An input that the operator cannot do without."""
    value = input_at(node, index)
    if value is None:
        raise ValueError(f"input {index} is missing")
    return value


def static_shape(value: ir.Value | None) -> Shape | None:
    """A value's shape if every dimension is known."""
    if value is None or value.shape is None or not value.shape.is_static():
        return None
    return value.shape.numpy()


def holds_floats(value: ir.Value) -> bool:
    """Whether a value is known to be floating-point."""
    return value.dtype is not None and value.dtype.is_floating_point()


def use_count(value: ir.Value) -> int:
    """How many node inputs read a value, plus one if it is a graph output."""
    return len(value.uses()) + value.is_graph_output()


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    """The graphs in a node's attributes."""
    found = []
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            found.append(attribute.as_graph())
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            found += attribute.as_graphs()
    return found


def with_inner(node: ir.Node) -> list[ir.Node]:
    """All the nodes in a node's subgraphs, and then the node itself."""
    return [*(inner for body in subgraphs(node) for inner in body.all_nodes()), node]


def values_read(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, and then the other values of its own graph that its subgraphs read."""
    inner = (x for each in with_inner(node) for x in each.inputs if x and x.graph is node.graph)
    return list(dict.fromkeys([*filter(None, node.inputs), *inner]))


def all_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """Each value that a graph defines, once, without those of its subgraphs."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def schema_of(node: ir.Node, model: ir.Model) -> onnx.defs.OpSchema | None:
    """ONNX's definition of a node's operator at the model's opset; None for a custom one."""
    version = model.opset_imports.get(node.domain)
    return None if version is None else schema_at(node.op_type, version, node.domain)


@cache
def schema_at(op_type: str, version: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """ONNX's definition of an operator at an opset, if it has one."""
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None


def find_values(graph: ir.Graph, names: Sequence[str]) -> list[ir.Value]:
    """The tensors with these names, each once; an unknown name gets a suggestion."""
    known = {value.name: value for value in all_values(graph) if value.name}
    for name in names:
        if name not in known:
            written = [v.name for n in graph if n.name == name for v in n.outputs if v.name]
            close = written or difflib.get_close_matches(name, known)
            hint = f"Did you mean {' or '.join(map(repr, close))}?"
            raise ModelError(
                f"The model has no tensor called '{name}'.",
                hint if close else "Give the name of a node's output.",
            )
    return [known[name] for name in dict.fromkeys(names)]


def signature(node: ir.Node) -> tuple[onnx.NodeProto, dict[str, onnx.TypeProto]]:
    """A node as ONNX's own functions take it, reading `in0`, `in1`, ..., and their known types."""
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain, name=node.name)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    proto.input.extend("" if value is None else f"in{i}" for i, value in enumerate(node.inputs))
    proto.output.extend("" if v.name == "" else f"out{i}" for i, v in enumerate(node.outputs))
    return proto, {f"in{i}": _type_proto(v) for i, v in enumerate(node.inputs) if v and v.type}


def _type_proto(value: ir.Value) -> onnx.TypeProto:
    assert value.type is not None
    proto = ir.serde.serialize_type(value.type)
    if value.shape is not None:
        ir.serde.serialize_shape_into(proto, value.shape)
    return proto
