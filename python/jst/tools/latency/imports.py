"""Reading placements from a model that is already quantized. Its scales are not taken over."""

import logging

import onnx_ir as ir

from jst.graph.constants import tensor_of
from jst.graph.io import ModelSource, load_model
from jst.graph.nodes import all_values, input_at, made_by

_log = logging.getLogger(__name__)
_NAMED = 8


def dequantized_tensors(model: ModelSource) -> list[str]:
    """The names of the tensors that a model's DequantizeLinear nodes read."""
    return [value.name or "" for value in _dequantized(load_model(model))]


def imported_tensors(quantized: ModelSource, graph: ir.Graph) -> set[str]:
    """The float tensors of `graph` that `quantized` puts Q/DQ on. Warns of those it lacks."""
    known = {value.name for value in all_values(graph)}
    found, unmatched = set[str](), list[str]()
    for value in _dequantized(load_model(quantized)):
        producer = made_by(value, "QuantizeLinear")
        source = input_at(producer, 0) if producer else value
        if source is None or tensor_of(source) is not None:
            continue  # A weight follows its product's input.
        # Where the tensor was an output of the graph, its name has moved behind the pair.
        names = [source.name, *(node.outputs[0].name for node in value.consumers())]
        matched = [name for name in names if name and name in known]
        found.update(matched[:1])
        unmatched += [] if matched else [source.name or ""]
    if unmatched:
        listed = ", ".join(map(repr, unmatched[:_NAMED])) + ", ..." * (len(unmatched) > _NAMED)
        _log.warning("%d quantized tensors are not in this model: %s.", len(unmatched), listed)
    elif not found:
        _log.warning("--qdq-baseline quantizes no computed tensor, so nothing is imported.")
    return found


def _dequantized(model: ir.Model) -> list[ir.Value]:
    nodes = (node for node in model.graph.all_nodes() if node.op_type == "DequantizeLinear")
    return list(dict.fromkeys(value for node in nodes if (value := input_at(node, 0)) is not None))
