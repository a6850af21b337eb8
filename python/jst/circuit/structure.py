"""A model without its weights, as JSON: all that its circuit follows from, and nothing else.

Of a weight it has the shape and the width. Scales inside the model, observed peaks and the
quantizer's notes are left out, since they follow from the weights and no constraint needs them.
"""

import json
import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from jst.circuit.gadgets.tables import table_domain
from jst.circuit.hiding import Hidden, derived_interval
from jst.encoding import Encoding
from jst.graph import limits
from jst.int64 import movement, ops  # noqa: F401  (both fill PRIMITIVES)
from jst.int64.graph import Graph, Port, Tensor
from jst.int64.interval import INT64, Interval
from jst.int64.primitive import PRIMITIVES, Primitive
from jst.tensors import Shape, TensorSpec

Record = dict[str, Any]


def describe(model: Hidden) -> Record:
    """Tensors are known by their place among the inputs, then the weights, then the nodes."""
    graph = model.graph
    nodes = [tensor for tensor in graph.tensors if tensor.op is not None]
    tensors = [*(port.tensor for port in graph.inputs), *model.weights, *nodes]
    places = {tensor: place for place, tensor in enumerate(tensors)}
    record = {
        "inputs": [_port_record(port) | port.spec.hints() for port in graph.inputs],
        "weights": [
            {"shape": list(map(int, x.shape)), "bits": x.interval.signed_bits}
            for x in model.weights
        ],
        "nodes": [
            {"layer": x.layer, "reads": [places[each] for each in x.operands], **_op_record(x)}
            for x in nodes
        ],
        "outputs": [_port_record(port) | {"tensor": places[port.tensor]} for port in graph.outputs],
    }
    return dict(json.loads(json.dumps(record, default=int)))


def rebuild(record: Record) -> Hidden:
    """The model of an untrusted record, with zeros for weights. Every interval is derived again.

    Raises ValueError unless the record is just what `describe` gives for that model.
    """
    inputs = [_port(each, Tensor(_shape(each["shape"]), INT64)) for each in record["inputs"]]
    weights = [Tensor(_shape(each["shape"]), _width(each["bits"])) for each in record["weights"]]
    tensors = [*(port.tensor for port in inputs), *weights]
    for node in record["nodes"]:
        tensors.append(_result(node, [tensors[place] for place in node["reads"]]))
    outputs = [_port(each, tensors[each["tensor"]]) for each in record["outputs"]]
    zeros = {x: np.broadcast_to(np.int64(0), x.shape) for x in weights}
    model = Hidden(Graph(tuple(inputs), tuple(outputs)), zeros)
    model.graph.require_distinct_names()
    if not set(weights) <= set(model.graph.tensors):
        raise ValueError("it lists weights that no node reads")
    if any(record[key] != found for key, found in describe(model).items()):
        raise ValueError("it says something that its nodes do not compute")
    return model


def _port_record(port: Port) -> Record:
    encoding = Encoding(ordinal=port.encoding.ordinal) if port.encoding.ordinal else port.encoding
    shape = list(map(int, port.tensor.shape))
    return {
        "name": port.spec.name,
        "type": port.spec.dtype.name,
        "shape": shape,
    } | encoding.to_json()


def _op_record(tensor: Tensor) -> Record:
    if isinstance(tensor.op, ops.RangeCheck):  # Its bounds may pass int64.
        return {"op": tensor.op.op_type, "bounds": [tensor.op.bounds.low, tensor.op.bounds.high]}
    assert isinstance(tensor.op, Primitive)
    spec = tensor.op.write(tensor.shape)
    parameters = [{"shape": x.shape, "values": x.ravel().tolist()} for x in spec.parameters]
    extras = {"attributes": dict(spec.attributes), "parameters": parameters}
    return {"op": spec.op_type} | {key: value for key, value in extras.items() if value}


def _port(record: Record, tensor: Tensor) -> Port:
    name, dtype = (msgspec.convert(record[key], str) for key in ("name", "type"))
    spec = TensorSpec(name, np.dtype(dtype), tensor.shape).with_hints(record)
    return Port(spec, Encoding.from_json(record, tensor.shape), tensor)


def _result(node: Record, operands: list[Tensor]) -> Tensor:
    layer, primitive = msgspec.convert(node["layer"], str), PRIMITIVES[node["op"]]
    if primitive.arity not in (None, len(operands)):
        raise ValueError(f"node '{layer}' has {len(operands)} operands")
    op: Any
    if primitive is ops.RangeCheck:
        op = ops.RangeCheck(Interval(*msgspec.convert(node["bounds"], tuple[int, int])), layer)
    else:
        given = node.get("attributes", {}).items()
        attributes = {key: x.encode() if isinstance(x, str) else x for key, x in given}
        arrays = (
            np.array(each["values"], np.int64).reshape(_shape(each["shape"]))
            for each in node.get("parameters", ())
        )
        op = primitive.read(attributes, *arrays)
    shape = _shape(op.shape(*(operand.shape for operand in operands)))
    tensor = Tensor(shape, INT64, op, tuple(operands), layer=layer)
    if (domain := table_domain(tensor)) and operands[0].interval not in domain:
        raise ValueError(f"node '{layer}' may read outside its table")
    return replace(tensor, interval=derived_interval(op, operands))


def _shape(sizes: object) -> Shape:
    shape = msgspec.convert(sizes, tuple[int, ...])
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} has a negative size")
    limits.RANK.check(len(shape), "a tensor has")
    limits.ELEMENTS.check(math.prod(shape), "a tensor has")
    return shape


def _width(bits: int) -> Interval:
    if bits not in range(1, 65):
        raise ValueError(f"a weight cannot have {bits} bits")
    return Interval(-(1 << bits - 1), (1 << bits - 1) - 1)
