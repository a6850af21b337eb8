"""Getting a float tensor in the type that a node needs."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import add_constant, tensor_of
from jst.graph.nodes import made_by, static_shape, use_count
from jst.tools.autocast.weights import WeightRounder


class Supplier:
    """Makes each (tensor, type) once: constants are converted offline, and the rest get a Cast."""

    def __init__(self, rounder: WeightRounder, max_bytes: float | None) -> None:
        self._rounder, self._max_bytes = rounder, max_bytes
        self._constants: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}
        self._casts: dict[tuple[ir.Graph, ir.Value, ir.DataType], ir.Value] = {}

    def supply(
        self, value: ir.Value, dtype: ir.DataType, graph: ir.Graph, reader: ir.Node | None
    ) -> ir.Value:
        """`value` as `dtype`, ready before `reader`, or at the end of `graph`. Ask in order."""
        if value.dtype == dtype:
            return value
        if (value, dtype) not in self._constants and self._is_convertible(value):
            self._constants[value, dtype] = self._convert(value, dtype)
        if (value, dtype) in self._constants:
            return self._constants[value, dtype]
        if (graph, value, dtype) not in self._casts:
            cast = _node("Cast", [value], {"to": int(dtype)}, value, dtype)
            if reader is None:
                graph.append(cast)
            else:
                graph.insert_before(reader, cast)
            self._casts[graph, value, dtype] = cast.outputs[0]
        return self._casts[graph, value, dtype]

    def adopt_names(self) -> None:
        """Once dead code is gone, name each converted initializer after its removed original."""
        for (original, _), copy in self._constants.items():
            gone = not (use_count(original) or original.is_graph_input() or original.producer())
            graph = copy.graph if copy.is_initializer() and not copy.is_graph_output() else None
            if gone and graph is not None and original.name not in graph.initializers:
                copy.name = original.name

    def _is_convertible(self, value: ir.Value) -> bool:
        if 0 in (static_shape(value) or ()) or made_by(value, "Constant"):
            return True
        tensor = None if value.is_graph_input() else value.const_value
        return tensor is not None and (self._max_bytes is None or tensor.nbytes <= self._max_bytes)

    def _convert(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        original = tensor_of(value)
        if original is None:
            original = ir.tensor(np.zeros(static_shape(value) or 0, np.float32))
        tensor = self._rounder.convert(original, dtype, value.name or "")
        graph, producer = value.graph, made_by(value, "Constant")
        assert graph is not None
        if producer is None:
            return add_constant(graph, _name(value, dtype), tensor)
        constant = _node("Constant", [], {"value": tensor}, value, dtype)
        graph.insert_before(producer, constant)
        return constant.outputs[0]


def _name(value: ir.Value, dtype: ir.DataType) -> str:
    return f"{value.name}_{dtype.short_name()}"


def _node(
    op_type: str,
    inputs: list[ir.Value],
    attributes: dict[str, int | ir.TensorProtocol],
    like: ir.Value,
    dtype: ir.DataType,
) -> ir.Node:
    output = ir.Value(name=_name(like, dtype), type=ir.TensorType(dtype), shape=like.shape)
    return ir.node(op_type, inputs, attributes, outputs=[output], name=f"{output.name}/{op_type}")
