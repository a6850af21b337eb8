"""Constant folding, and with it the folding of shape subgraphs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph import limits
from jst.graph.constants import constant_of, tensor_of
from jst.graph.edit import Builder
from jst.graph.nodes import describe, is_op, is_random, schema_of, static_shape, subgraphs
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.shapes import InferShapes, run_alone
from jst.graph.traits import RESHAPES
from jst.tensors import Array

_WIDENING = 8  # Stored constants may grow this much for free, as from int8 to double.


def is_dequantize(node: ir.Node) -> bool:
    """Whether a node is a DequantizeLinear, which folding keeps by default."""
    return is_op(node, "DequantizeLinear")


class FoldConstants(NodePass):
    """Infer shapes, and replace nodes of constant inputs, Shape and Size with initializers.

    Random operators stay, and so do the nodes for which `keep` holds.
    """

    def __init__(self, keep: Callable[[ir.Node], bool] = is_dequantize) -> None:
        self.keep = keep
        self._shapes = InferShapes()

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self._shapes.begin(model)
        self._growth = -_WIDENING * sum(map(_bytes, model.graph.initializers.values()))

    def rewrite(self, node: ir.Node) -> bool:
        respelled = self._shapes.rewrite(node)
        results = None if self.keep(node) else self._results(node)
        if results is None:
            if schema_of(node, self.model) is not None and _loses_shape(node):
                raise LeftAlone("the shape of its output depends on the values of its input")
            return respelled
        builder, sources = Builder(node), {v for v in node.inputs if v and v.is_initializer()}
        pairs = zip(results, node.outputs, strict=True)
        made = [builder.constant(result, value.name or "") for result, value in pairs]
        builder.replace(*made)
        self._growth += sum(_bytes(value) for value in made if value.is_initializer())
        self._growth -= sum(_bytes(value) for value in sources if not value.is_initializer())
        return True

    def _results(self, node: ir.Node) -> Sequence[Array | ir.TensorProtocol] | None:
        if is_op(node, "Shape", "Size"):
            return _measure(node)
        if not self._is_foldable(node):
            return None
        if is_op(node, "Constant", "Identity"):
            tensor = tensor_of(node.inputs[0] if node.inputs else node.outputs[0])
            return None if tensor is None else [tensor]
        growth = self._growth + sum(map(_bytes, node.outputs))
        limits.GROWTH_BYTES.check(growth, f"Folding up to {describe(node)} would add")
        return evaluate(node, self.model)

    def _is_foldable(self, node: ir.Node) -> bool:
        return (
            all(value is None or _is_constant(value) for value in node.inputs)
            and all(isinstance(value.type, ir.TensorType) for value in node.outputs)
            and schema_of(node, self.model) is not None
            and not (is_random(node) or subgraphs(node))
        )


def _loses_shape(node: ir.Node) -> bool:
    tensors = [value for value in node.outputs if isinstance(value.type, ir.TensorType)]
    known = all(value is None or static_shape(value) is not None for value in node.inputs)
    return known and any(static_shape(value) is None for value in tensors)


def _is_constant(value: ir.Value | None) -> bool:
    return value is not None and not value.is_graph_input() and tensor_of(value) is not None


def _bytes(value: ir.Value) -> int:
    if value.dtype is None:
        return 0
    width = 8 if value.dtype == ir.DataType.STRING else value.dtype.itemsize
    return int(math.prod(static_shape(value) or ()) * width)


def _measure(node: ir.Node) -> list[Array] | None:
    source = node.inputs[0]
    if source is None or source.shape is None:
        return None
    dims = source.shape.dims[node.attributes.get_int("start") : node.attributes.get_int("end")]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if len(sizes) < len(dims):
        return None
    return [np.array(sizes if node.op_type == "Shape" else math.prod(sizes), np.int64)]


def _reshape(node: ir.Node, data: Array, *_: Array) -> Array:
    return data.reshape(static_shape(node.outputs[0]))


# What shape subgraphs and large weights mostly pass through, without the cost of a session.
IN_NUMPY: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "Transpose": lambda node, x: x.transpose(node.attributes.get_ints("perm")).copy(),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attributes.get_int("axis")),
    "Gather": lambda node, x, indices: np.take(x, indices, node.attributes.get_int("axis", 0)),
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
}


def evaluate(node: ir.Node, model: ir.Model) -> list[Array]:
    """A node's outputs as ONNX Runtime computes them; `LeftAlone` if it cannot."""
    arrays = [constant_of(value) for value in node.inputs]
    if is_op(node, *IN_NUMPY) and static_shape(node.outputs[0]) is not None:
        with np.errstate(all="ignore"):
            return [np.asarray(IN_NUMPY[node.op_type](node, *arrays))]
    return run_alone(node, model, arrays)
