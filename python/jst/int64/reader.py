"""From ONNX nodes back to primitives.

The nodes are the truth. Shapes and intervals are derived again, and a node counts only if it is
exactly what its primitive is written as. The metadata adds names and scales, never arithmetic.
"""

import json
import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import helper

from jst.encoding import Encoding
from jst.errors import ModelError
from jst.graph import limits
from jst.int64 import movement, ops  # noqa: F401  (both fill PRIMITIVES)
from jst.int64.container import Contents
from jst.int64.graph import Graph, Op, Port, Tensor, apply, takes_narrow, transposed
from jst.int64.interval import INT64, Interval
from jst.int64.narrow import is_narrow
from jst.int64.nodes import GUARD, PRODUCTS, TIED, input_nodes, make_node, node_of
from jst.int64.primitive import PRIMITIVES, NodeSpec
from jst.int64.tied import can_be_tied
from jst.tensors import Array, Shape, TensorSpec

Record = Mapping[str, Any]

_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class _Check(msgspec.Struct):
    subject: str
    headroom: float | None
    peak: float | None


class _Label(msgspec.Struct):
    scale: tuple[int, int]
    layer: str
    source: str


def read(contents: Contents) -> Graph:
    """The graph that `contents` describe. Raises ValueError, with the place, for anything else."""
    reader = _Reader(contents)
    try:
        return reader.graph()
    except KeyError as error:
        raise ValueError(f"{reader.place}: {error} is missing") from error
    except ModelError as error:
        raise ValueError(f"{reader.place}: {error.message}") from error
    except _FAULTS as error:
        raise ValueError(f"{reader.place}: {error}") from error


class _Reader:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.nodes = deque(contents.graph.node)
        self.tensors: dict[str, Tensor] = {}
        self.records: Mapping[str, Record] = {}
        self.tables: set[str] = set()
        self.place = "the metadata"

    def graph(self) -> Graph:
        description, proto = json.loads(self.contents.description), self.contents.graph
        self.records, notes = description["tensors"], msgspec.convert(description["notes"], dict)
        names = [*self.contents.arrays, *(declared.name for declared in proto.input)]
        names += [name for node in proto.node for name in node.output]
        if "" in names or len(set(names)) != len(names):
            raise ValueError("two values share a name, or one has none")
        inputs = [self._input(*p) for p in zip(proto.input, description["inputs"], strict=True)]
        while self.nodes:
            self._primitive(self._next())
        outputs = [self._output(*p) for p in zip(proto.output, description["outputs"], strict=True)]
        graph = Graph(tuple(inputs), tuple(outputs), notes)
        self._require_checks(graph)
        return graph

    def _next(self) -> onnx.NodeProto:
        node = self.nodes.popleft()
        self.place = f"node '{node.name}'"
        return node

    def _input(self, declared: onnx.ValueInfoProto, record: Record) -> Port:
        self.place = f"input '{declared.name}'"
        shape = tuple(dim.dim_value for dim in declared.type.tensor_type.shape.dim)
        port = _port(record, Tensor(_limited(shape), INT64))
        _require_declared(declared, port.spec.name, port.spec.dtype, shape)
        name = declared.name
        for spec in input_nodes(port.spec.dtype, port.encoding):
            name = self._match(self._next(), spec, [name])
        self.tensors[name] = _labelled(port.tensor, self.records[name])
        return port

    def _output(self, declared: onnx.ValueInfoProto, record: Record) -> Port:
        self.place = f"output '{declared.name}'"
        tensor = self._tensor(declared.name)
        _require_wide([tensor.value])
        _require_declared(declared, declared.name, np.dtype(np.int64), tensor.shape)
        port = _port(record, tensor)
        words = port.encoding.words
        if port.encoding.ordinal or (words and tensor.interval not in Interval(0, len(words) - 1)):
            raise ValueError(f"its integers cannot be {port.encoding}")
        return port

    def _primitive(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Identity":
            name = self._match(node, NodeSpec("Identity"), node.input[:1])
            self.tensors[name] = self._tensor(node.input[0])
            return
        if node.op_type == TIED.op_type and node.input[0] in self.tables:
            name = self._match(node, TIED, node.input[:1])
            self.tensors[name] = _labelled(
                transposed(self._tensor(node.input[0])), self.records[name]
            )
            return
        if node.op_type not in PRIMITIVES:
            raise ValueError(f"the operator {node.op_type} is unknown")
        primitive = PRIMITIVES[node.op_type]
        operands = node.input[: primitive.arity]
        parameters = [self.contents.arrays[name] for name in node.input[len(operands) :]]
        attributes = {given.name: helper.get_attribute_value(given) for given in node.attribute}
        op: Any = primitive.read(attributes, *parameters)
        name = node.output[0]
        if isinstance(op, ops.RangeCheck):
            name = self._guard(operands[0], name)
            check = msgspec.convert(self.records[name]["check"], _Check)
            op = replace(op, **msgspec.structs.asdict(check))
        record = self.records[name]
        divisor = (
            parameters[0].item() if node.op_type in PRODUCTS and attributes["rescale"] else None
        )
        own = record if divisor is None else record["product"]
        tensor = _apply(op, [self._tensor(operand) for operand in operands], own)
        self._match(node, node_of(tensor, divisor), operands)
        if isinstance(op, ops.Lookup) and can_be_tied(tensor.operands[1].shape):
            self.tables.add(operands[1])
        if divisor is not None:
            tensor = _apply(ops.Rescale(divisor), [tensor], record)
        self.tensors[name] = tensor

    def _guard(self, x: str, index: str) -> str:
        """Take the Gather and the Add that give a range check its effect."""
        gather = self._next()
        table = gather.input[0]
        self._require_node(gather, GUARD, [table, index], [table])
        return self._match(self._next(), NodeSpec("Add"), [x, gather.output[0]])

    def _match(self, node: onnx.NodeProto, spec: NodeSpec, operands: Sequence[str]) -> str:
        parameters = node.input[len(operands) :]
        self._require_node(node, spec, [*operands, *parameters], parameters)
        return str(node.output[0])

    def _require_node(
        self, node: onnx.NodeProto, spec: NodeSpec, inputs: Sequence[str], parameters: Sequence[str]
    ) -> None:
        arrays = [self.contents.arrays[name] for name in parameters]
        _require_wide(arrays)
        same = len(arrays) == len(spec.parameters) and all(
            map(np.array_equal, arrays, spec.parameters)
        )
        if not same or node != make_node(spec, inputs, node.output[0], node.name):
            raise ValueError(f"it is not the {spec.op_type} that this format has there")

    def _tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            array = self.contents.arrays[name]
            tensor = Tensor(array.shape, Interval.of(array), value=array)
            if tensor.interval not in INT64:
                raise ValueError(f"the constant '{name}' holds the lowest int64")
            self.tensors[name] = _labelled(tensor, self.records[name])
        return self.tensors[name]

    def _require_checks(self, graph: Graph) -> None:
        """No input is used unchecked, and no check fails a run that the graph would pass."""
        self.place = "the graph"
        graph.require_distinct_names()
        if not set(self.tensors.values()) <= set(graph.tensors):
            raise ValueError("a node leads to no output")
        unchecked = {port.tensor for port in graph.outputs}
        checks: Counter[Tensor] = Counter()
        for tensor in graph.tensors:
            (checks if isinstance(tensor.op, ops.RangeCheck) else unchecked).update(tensor.operands)
        for port in graph.inputs:
            if port.tensor in unchecked or checks[port.tensor] > 1:
                raise ValueError(f"input '{port.spec.name}' is not read by one range check alone")


def _limited(shape: Shape) -> Shape:
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} has a negative size")
    limits.RANK.check(len(shape), "a tensor has")
    limits.ELEMENTS.check(math.prod(shape), "a tensor has")
    return shape


def _require_wide(arrays: Sequence[Array | None]) -> None:
    if any(map(is_narrow, arrays)):
        raise ValueError("only weights and tables may have a narrow type")


def _apply(op: Op, operands: Sequence[Tensor], record: Record) -> Tensor:
    _require_wide([x.value for i, x in enumerate(operands) if not takes_narrow(op, i)])
    if isinstance(op, ops.Conv | ops.MaxPool):
        _limited(op.window.padded(operands[0].shape))
    _limited(op.shape(*(operand.shape for operand in operands)))
    return _labelled(apply(op, *operands, layer=record["layer"]), record)


def _labelled(tensor: Tensor, record: Record) -> Tensor:
    label = msgspec.convert(record, _Label)
    tensor.scale, tensor.layer, tensor.source = Fraction(*label.scale), label.layer, label.source
    if not tensor.scale:
        raise ValueError("a scale is zero")
    return tensor


def _port(record: Record, tensor: Tensor) -> Port:
    dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(record["type"]))
    spec = TensorSpec(msgspec.convert(record["name"], str), dtype, tensor.shape).with_hints(record)
    return Port(spec, Encoding.from_json(record, tensor.shape), tensor)


def _require_declared(
    declared: onnx.ValueInfoProto, name: str, dtype: np.dtype[Any], shape: Shape
) -> None:
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    if declared != helper.make_tensor_value_info(name, kind, shape):
        raise ValueError(f"it is not declared as '{name}', {dtype.name} {list(shape)}")
