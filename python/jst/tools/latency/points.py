"""Where a Q/DQ pair may go, relative to a pattern, and which edges a plan selects."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import onnx_ir as ir

from jst.autotune.objective import Plan, Point, Scheme
from jst.data.reading import listed
from jst.graph.constants import tensor_of
from jst.graph.io import ModelSource, load_model
from jst.graph.nodes import FLOATS, all_values, input_at, is_op, made_by, use_count
from jst.graph.regions import Match, RegionType
from jst.graph.traits import NEVER_QUANTIZED, PRODUCTS
from jst.tools.ranges import Range

_log = logging.getLogger(__name__)

NODE_INPUT, CHILD_INPUT, REGION_OUTPUT = "input", "child", "output"
"""Operand `value` of the node at `position`; input `value` of the child at `position`; and
output `value` of the node at `position`, for all its readers outside the region."""

_FEWEST_ELEMENTS = 8
_CONVOLUTIONS = ("Conv", "ConvTranspose")


class Edge(NamedTuple):
    """A node, and the index of one of its inputs."""

    node: ir.Node
    slot: int


Points = dict[Point, frozenset[Edge]]


class EligibleEdges:
    """The eligible edges of a graph, whose computed tensors were seen to have `ranges`."""

    def __init__(self, ranges: Mapping[str, Range]) -> None:
        self._ranges = ranges
        self.of = cache(self._find)
        """An instance's points, with the edges that each selects."""

    def touching(self, match: Match, names: Collection[str]) -> Scheme:
        """The points that quantize any of these tensors."""
        points = self.of(match).items()
        return frozenset(p for p, edges in points if any(read(e).name in names for e in edges))

    def select(self, plan: Plan) -> set[Edge]:
        """The edges that a plan quantizes.

        A leaf's scheme replaces what the whole model's scheme did to its nodes. Otherwise a later
        region overrides the earlier ones on the tensors that it selects.
        """
        preset, chosen = set[Edge](), set[Edge]()
        for stage, scheme in plan.items():
            for match in stage.matches:
                points = self.of(match)
                own = {edge for point in scheme for edge in points.get(point, ())}
                if match.region.type == RegionType.ROOT:
                    preset |= own
                    continue
                tensors = set(map(read, own))
                for point, edges in points.items():
                    preset -= edges if point.kind == NODE_INPUT else set()
                    chosen -= {edge for edge in edges if read(edge) in tensors}
                chosen |= own
        return preset | chosen

    def eligible(self, edge: Edge) -> bool:
        """Whether an edge may be selected. A weight never is: it follows its product's input."""
        node, slot = edge
        if node.domain or node.op_type in NEVER_QUANTIZED or _is_fused(edge):
            return False
        if slot > 0 and node.op_type in PRODUCTS | {"BatchNormalization", "Resize"}:
            return False
        return self.can_quantize(node.inputs[slot])

    def can_quantize(self, value: ir.Value | None) -> bool:
        """Whether a computed tensor is of floats, finite, large enough and not quantized yet."""
        seen = None if value is None else self._ranges.get(value.name or "")
        if value is None or seen is None or is_op(value.producer(), "DequantizeLinear"):
            return False
        return math.isfinite(seen.peak) and math.prod(seen.shape) >= _FEWEST_ELEMENTS

    def _find(self, match: Match) -> Points:
        found = (
            (point, frozenset(filter(self.eligible, edges))) for point, edges in _candidates(match)
        )
        return {point: edges for point, edges in found if edges}


def read(edge: Edge) -> ir.Value:
    """The tensor on an edge."""
    value = edge.node.inputs[edge.slot]
    assert value is not None
    return value


def may_be_quantized(value: ir.Value) -> bool:
    """Whether a tensor is computed and, for all that the graph says, of floats."""
    if not value.name or tensor_of(value) is not None:
        return False
    return value.type is None or (isinstance(value.type, ir.TensorType) and value.dtype in FLOATS)


def _candidates(match: Match) -> Iterator[tuple[Point, list[Edge]]]:
    region = match.region
    is_root = region.type == RegionType.ROOT
    for position, node in enumerate(match.nodes if is_root else match.nodes[: len(region.nodes)]):
        for operand, slot in enumerate(match.slots[position]):
            yield Point(NODE_INPUT, position, operand), [Edge(node, slot)]
    for position, child in enumerate(() if is_root else match.children):
        for number, edges in enumerate(_boundary(child)):
            yield Point(CHILD_INPUT, position, number), edges
    inside = set(match.nodes)
    for position, node in enumerate(match.nodes):
        for number, value in enumerate(node.outputs):
            outside = [Edge(*use) for use in value.uses() if use.node not in inside]
            own_graph = [use for use in outside if use.node.graph is node.graph]
            yield Point(REGION_OUTPUT, position, number), own_graph


def _boundary(match: Match) -> list[list[Edge]]:
    """For each of a region's inputs, in the pattern's order, the edges that read it."""
    inputs, edges = set(match.region.inputs), dict[ir.Value, list[Edge]]()
    for node, slots in zip(match.nodes, match.slots, strict=True):
        for slot in slots:
            if (value := node.inputs[slot]) is not None and value in inputs:
                edges.setdefault(value, []).append(Edge(node, slot))
    return list(edges.values())


def _is_fused(edge: Edge) -> bool:
    """Whether an edge lies inside convolution → BatchNormalization → activation."""
    producer = _sole_source(edge.node.inputs[edge.slot])
    if is_op(edge.node, "BatchNormalization"):
        return is_op(producer, *_CONVOLUTIONS)
    if producer is not None and is_op(producer, "BatchNormalization"):
        producer = _sole_source(producer.inputs[0])
    return is_op(edge.node, "Relu", "Softmax") and is_op(producer, *_CONVOLUTIONS)


def _sole_source(value: ir.Value | None) -> ir.Node | None:
    return value.producer() if value is not None and use_count(value) == 1 else None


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
        count = len(unmatched)
        _log.warning("%d quantized tensors are not in this model: %s.", count, listed(unmatched))
    elif not found:
        _log.warning("--qdq-baseline quantizes no computed tensor, so nothing is imported.")
    return found


def _dequantized(model: ir.Model) -> list[ir.Value]:
    nodes = (node for node in model.graph.all_nodes() if node.op_type == "DequantizeLinear")
    return list(dict.fromkeys(value for node in nodes if (value := input_at(node, 0)) is not None))
