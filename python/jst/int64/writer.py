"""From a graph of primitives to ONNX nodes."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.container import Contents
from jst.int64.graph import Graph, Port, Tensor, takes_narrow
from jst.int64.interval import INT64
from jst.int64.narrow import type_for
from jst.int64.nodes import GUARD, PRODUCTS, TIED, input_nodes, make_node, node_of
from jst.int64.primitive import NodeSpec
from jst.int64.tied import are_tied
from jst.tensors import Ints

_NAMED_AS_LAYER = (*PRODUCTS, "Int64Relu", "Int64MaxPool")
MANY_WEIGHTS = 1 << 24
"""A model with fewer is stored as int64, which other tools expect."""


def write(graph: Graph) -> Contents:
    """The nodes, arrays and metadata of `graph`. Equal graphs give equal contents."""
    return _Writer(graph).contents()


class _Names:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._tries[wish] += 1
            name = f"{wish}_{self._tries[wish]}"
        self._taken.add(name)
        return name


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, Ints] = {}
        self.records: dict[str, dict[str, Any]] = {}
        self.names: dict[Tensor, str] = {}
        self.tables: list[str] = []
        self.node_names = _Names()
        self.value_names = _Names(port.spec.name for port in graph.inputs)
        self.outputs = [(self.value_names.fresh(port.spec.name), port) for port in graph.outputs]
        self.promised = {port.tensor: name for name, port in reversed(self.outputs)}

    def contents(self) -> Contents:
        for port in self.graph.inputs:
            self._input(port)
        fused, types = _fused_products(self.graph), _narrow_types(self.graph)
        for tensor in self.graph.tensors:
            if tensor.value is not None:
                self._constant(tensor, tensor.value.astype(types.get(tensor, np.int64), copy=False))
            elif tensor.op is not None and tensor not in fused:
                self._result(tensor, tensor.operands[0] in fused)
        for name, port in self.outputs:
            if self.names[port.tensor] != name:
                self._node(NodeSpec("Identity"), [self.names[port.tensor]], name, name)
        inputs = [_declare(p.spec.name, p.spec.dtype, p) for p in self.graph.inputs]
        outputs = [_declare(name, np.dtype(np.int64), port) for name, port in self.outputs]
        description = {
            "inputs": [_port_record(port) for port in self.graph.inputs],
            "outputs": [_port_record(port) for port in self.graph.outputs],
            "notes": self.graph.notes,
            "tensors": self.records,
        }
        text = json.dumps(description, sort_keys=True, separators=(",", ":"))
        graph = helper.make_graph(self.nodes, "int64", inputs, outputs)
        return Contents(graph, self.arrays, text)

    def _input(self, port: Port) -> None:
        name = port.spec.name
        if isinstance(port.scale, int) and not 0 < port.scale <= INT64.high:
            raise ModelError(
                f"The scale of input '{name}' does not fit int64.", "Choose a smaller scale."
            )
        *casts, encode = input_nodes(port.spec.dtype, port.encoding)
        wide = name
        for cast in casts:
            wide = self._node(cast, [wide], self.value_names.fresh(f"{name}/wide"), name)
        self._node(encode, [wide], self._name(port.tensor, f"{name}/scaled"), name)

    def _constant(self, tensor: Tensor, stored: Ints) -> None:
        """Weights that are tied to an earlier table are its Transpose."""
        name = self._name(tensor, "constant")
        for table in filter(self.arrays.__contains__, self.tables):
            if self.arrays[table].dtype == stored.dtype and are_tied(self.arrays[table], stored):
                self._node(TIED, [table], name, tensor.layer)
                return
        self.arrays[name] = stored

    def _result(self, tensor: Tensor, fused: bool) -> None:
        op = tensor.op
        main = tensor.operands[0] if fused else tensor
        spec = node_of(main, op.divisor if fused and isinstance(op, ops.Rescale) else None)
        name = self._name(tensor, tensor.source or f"{tensor.layer}/{spec.op_type}".lstrip("/"))
        operands = [self.names[operand] for operand in main.operands]
        if isinstance(op, ops.Lookup):
            self.tables.append(operands[1])
        if fused:
            self.records[name]["product"] = _tensor_record(main)
        if isinstance(op, ops.RangeCheck):
            operands.append(self._guard(spec, operands[0], name, op.subject, tensor.layer))
            spec = NodeSpec("Add")
        self._node(spec, operands, name, main.layer)

    def _guard(self, check: NodeSpec, x: str, name: str, subject: str, layer: str) -> str:
        """A zero that exists only if `x` passes `check`. Adding it makes all readers wait."""
        index = self._node(check, [x], self.value_names.fresh(f"{name}/fault"), layer)
        zero = self.value_names.fresh(f"{name}/passed")
        (table,) = self._parameters(GUARD, zero)
        title = self.node_names.fresh(f"Tensor '{subject}' is out of range")
        self.nodes.append(make_node(GUARD, [table, index], zero, title))
        return zero

    def _name(self, tensor: Tensor, wish: str) -> str:
        if tensor.op is not None and tensor in self.promised:
            name = self.promised[tensor]
        else:
            name = self.value_names.fresh(tensor.source or wish)
        self.names[tensor], self.records[name] = name, _tensor_record(tensor)
        return name

    def _node(self, spec: NodeSpec, operands: Sequence[str], output: str, layer: str) -> str:
        title = layer if spec.op_type in _NAMED_AS_LAYER else f"{layer}/{spec.op_type}".lstrip("/")
        inputs = [*operands, *self._parameters(spec, output)]
        self.nodes.append(
            make_node(spec, inputs, output, self.node_names.fresh(title or spec.op_type))
        )
        return output

    def _parameters(self, spec: NodeSpec, output: str) -> list[str]:
        scaled = spec.op_type in (*PRODUCTS, "Int64Rescale") or spec.op_type.startswith("Int64From")
        wish = f"{output}/{'scale' if scaled else 'parameter'}"
        named = {self.value_names.fresh(wish): array for array in spec.parameters}
        self.arrays.update(named)
        return list(named)


def _narrow_types(graph: Graph) -> dict[Tensor, np.dtype[Any]]:
    """The types in which a large model's weights and tables are stored."""
    weights = {x for x in graph.tensors if x.value is not None}
    weights -= {port.tensor for port in graph.outputs}
    for tensor in graph.tensors:
        weights -= {x for i, x in enumerate(tensor.operands) if not takes_narrow(tensor.op, i)}
    if sum(x.size for x in weights) < MANY_WEIGHTS:
        return {}
    return {x: type_for(x.interval, x.size) for x in weights}


def _fused_products(graph: Graph) -> set[Tensor]:
    """The products that nothing but one Rescale reads."""
    readers = Counter(operand for tensor in graph.tensors for operand in tensor.operands)
    readers.update(port.tensor for port in graph.outputs)
    rescaled = (t.operands[0] for t in graph.tensors if isinstance(t.op, ops.Rescale))
    return {t for t in rescaled if isinstance(t.op, ops.Conv | ops.MatMul) and readers[t] == 1}


def _declare(name: str, dtype: np.dtype[Any], port: Port) -> onnx.ValueInfoProto:
    shape = [int(size) for size in port.tensor.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _port_record(port: Port) -> dict[str, Any]:
    kind = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(port.spec.dtype))
    return {"name": port.spec.name, "type": kind} | port.encoding.to_json() | port.spec.hints()


def _tensor_record(tensor: Tensor) -> dict[str, Any]:
    scale = [int(part) for part in tensor.scale.as_integer_ratio()]
    record: dict[str, Any] = {"scale": scale, "layer": tensor.layer, "source": tensor.source}
    if isinstance(op := tensor.op, ops.RangeCheck):
        headroom, peak = (None if x is None else float(x) for x in (op.headroom, op.peak))
        record["check"] = {"subject": op.subject, "headroom": headroom, "peak": peak}
    return record
