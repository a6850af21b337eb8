"""Hashed weights: a graph that depends on its constants through their shapes and widths alone.

`describe` writes that graph as JSON, from which a verifier can compile the circuit again. It leaves
out the scales inside the model, observed peaks and the quantizer's notes, since those follow from
the weights and no constraint needs them.
"""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from jst.encoding import Encoding
from jst.int64 import (
    movement,  # noqa: F401  (both fill PRIMITIVES)
    ops,
)
from jst.int64.file import limited
from jst.int64.graph import PRIMITIVES, Graph, Op, Port, Tensor
from jst.int64.interval import INT64, Interval
from jst.tensors import Ints, Shape, TensorSpec

_SIGN_DIVISOR = 2**62
_WIDTH_STEP = 4
"""Widths are rounded up to a multiple of this, so that they say little about the values."""


@dataclass(frozen=True)
class Hidden:
    """A graph without constants, and the values of the supplied tensors that stand for them."""

    graph: Graph
    weights: dict[Tensor, Ints]


def hide_weights(graph: Graph) -> Hidden:
    """`graph` with each constant known only by its width, and every interval derived again.

    Those intervals may pass int64, and may no longer prove what a table or a division needs of
    its operand, which is then checked.
    """
    new: dict[Tensor, Tensor] = {}
    weights: dict[Tensor, Ints] = {}

    def hide(value: Ints) -> Tensor:
        supplied = Tensor(value.shape, _rounded_out(Interval.of(value)))
        weights[supplied] = value
        return supplied

    for tensor in graph.tensors:
        if tensor.value is not None:
            new[tensor] = hide(tensor.value.astype(np.int64, copy=False))
        elif divisor := _models_divisor(tensor):
            operands = [new[tensor.operands[0]], hide(np.array(divisor, np.int64))]
            new[tensor] = _derived(replace(tensor, op=ops.Divide()), operands)
        elif tensor.op is None:
            new[tensor] = tensor
        else:
            new[tensor] = _derived(tensor, [new[operand] for operand in tensor.operands])
    outputs = tuple(replace(port, tensor=new[port.tensor]) for port in graph.outputs)
    _warn_of_tables(graph)
    _warn_of_fixed_inputs(graph)
    return Hidden(Graph(graph.inputs, outputs), weights)


def derived_interval(op: Op, operands: Sequence[Tensor]) -> Interval:
    """Bounds on a result. A hidden table is known by its width, like any weight."""
    return operands[1].interval if isinstance(op, ops.Lookup) else op.interval(*operands)


def _models_divisor(tensor: Tensor) -> int | None:
    """The divisor of a Rescale that neither changes the scale by as much nor only finds a sign."""
    if not isinstance(tensor.op, ops.Rescale) or tensor.op.divisor >= _SIGN_DIVISOR:
        return None
    changes_scale = tensor.operands[0].scale == tensor.scale * tensor.op.divisor
    return None if changes_scale else tensor.op.divisor


def _rounded_out(interval: Interval) -> Interval:
    """All signed integers of the next allowed width."""
    bits = math.ceil(interval.signed_bits / _WIDTH_STEP) * _WIDTH_STEP
    return Interval(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _warn_of_tables(graph: Graph) -> None:
    layers = [f"'{t.layer}'" for t in graph.tensors if isinstance(t.op, ops.Piecewise)]
    if names := list(dict.fromkeys(layers)):
        logging.getLogger(__name__).warning(
            f"The function tables of {', '.join(names[:5])}{' and more' * (len(names) > 5)} are "
            "not hidden. A scalar factor or offset next to such a function is part of its table, "
            "so the circuit shows it."
        )


def _warn_of_fixed_inputs(graph: Graph) -> None:
    if names := dict.fromkeys(name for port in graph.inputs for name in port.spec.fixed):
        logging.getLogger(__name__).warning(
            f"The values that --fix-input gave to {', '.join(map(repr, names))} are not hidden: "
            "the verifier's folder lists them. To hide one, make it a weight of the model, or "
            "leave it an input and hash it."
        )


def _derived(tensor: Tensor, operands: list[Tensor]) -> Tensor:
    assert tensor.op is not None
    if domain := tensor.table_domain:
        operands[0] = _checked(operands[0], domain, tensor.layer)
    if isinstance(tensor.op, ops.Divide):
        operands[1] = _checked(operands[1], Interval(1, operands[1].interval.high), tensor.layer)
    op = tensor.op
    if isinstance(op, ops.RangeCheck):
        bounds = _chosen(op.bounds, tensor.operands[0], operands[0])
        op = replace(op, bounds=bounds & operands[0].interval)
    return replace(tensor, op=op, operands=tuple(operands), interval=derived_interval(op, operands))


def _chosen(bounds: Interval, old: Tensor, new: Tensor) -> Interval:
    """`bounds` without an end that only repeats what the weights' values proved of the operand."""
    low = new.interval.low if bounds.low == old.interval.low else bounds.low
    high = new.interval.high if bounds.high == old.interval.high else bounds.high
    return Interval(low, high)


def _checked(x: Tensor, bounds: Interval, layer: str) -> Tensor:
    return Tensor(x.shape, x.interval & bounds, ops.RangeCheck(bounds, layer), (x,), layer=layer)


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
    assert tensor.op is not None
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
    if (domain := tensor.table_domain) and operands[0].interval not in domain:
        raise ValueError(f"node '{layer}' may read outside its table")
    return replace(tensor, interval=derived_interval(op, operands))


def _shape(sizes: object) -> Shape:
    return limited(msgspec.convert(sizes, tuple[int, ...]))


def _width(bits: int) -> Interval:
    if bits not in range(1, 65):
        raise ValueError(f"a weight cannot have {bits} bits")
    return Interval(-(1 << bits - 1), (1 << bits - 1) - 1)
