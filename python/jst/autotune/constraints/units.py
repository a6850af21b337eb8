"""Which layers share their widths, and how a plan turns into widths.

A product, and what follows it up to the next one, is rounded once. So those layers are one unit,
and so are two products that meet in a sum. A unit belongs to the region of its last node.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from jst.autotune.objective import Plan, Point
from jst.graph.regions import Match, Wiring
from jst.graph.traits import AVERAGE_POOLS, PRODUCTS
from jst.quantize.planning.precision import Offsets

ACTIVATIONS, WEIGHTS, TABLES = "activations", "weights", "tables"
"""A point of these kinds adds its value to a unit's bits."""
INPUT = "input"
"""Adds to the bits of the model's input at the point's position."""
RESCALE = "rescale"
"""Above 0, a unit's products round their operands first; below 0, they take them as they are."""
EVERY = -1
"""The position that stands for all the units of a region."""

_STARTS = PRODUCTS | AVERAGE_POOLS | {"Einsum"}


class Units:
    """The units of a graph. Only the layers in `tuned`, and their inputs, ever change."""

    def __init__(self, wiring: Wiring, tuned: Collection[str]) -> None:
        read = (wiring.reads[i] for i, node in enumerate(wiring.nodes) if node.name in tuned)
        reached = {value for values in read for value in values}
        self.inputs = [value.name or "" for value in wiring.graph.inputs if value in reached]
        self._layers: dict[str, list[str]] = {}
        for index, node in enumerate(wiring.nodes):
            if node.name is None or node.name not in tuned:
                continue
            unit = self._layers[node.name] = [node.name]
            for value in () if node.op_type in _STARTS else wiring.reads[index]:
                producer = wiring.producer(value)
                if producer is not None and not wiring.forks(producer):
                    unit += self._layers.pop(wiring.nodes[producer].name or "", ())

    def of(self, match: Match) -> dict[int, list[str]]:
        """The layers of each of a region's units, by the position of its last node."""
        names = (node.name or "" for node in match.nodes)
        return {i: self._layers[name] for i, name in enumerate(names) if name in self._layers}

    def offsets(self, plan: Plan) -> dict[str, Offsets]:
        """The offsets of the layers that a plan changes. Those of its stages add up."""
        offsets: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for stage, scheme in plan.items():
            for units in map(self.of, stage.matches if scheme else ()):
                for point in scheme:
                    kind = ACTIVATIONS if point.kind == INPUT else point.kind
                    for layer in self._reached(point, units):
                        offsets[layer][kind] += point.value
        return {layer: _offsets(offset) for layer, offset in offsets.items()}

    def _reached(self, point: Point, units: dict[int, list[str]]) -> Iterable[str]:
        if point.kind == INPUT:
            return [n for i, n in enumerate(self.inputs) if point.position in (i, EVERY)]
        if point.position == EVERY:
            return (layer for unit in units.values() for layer in unit)
        return units.get(point.position, ())


def _offsets(sums: Counter[str]) -> Offsets:
    rescale = sums[RESCALE] > 0 if sums[RESCALE] else None
    return Offsets(sums[ACTIVATIONS], sums[WEIGHTS], sums[TABLES], rescale)
