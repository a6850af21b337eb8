"""A calibrated model, from which int64 graphs of any widths are planned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jst.int64.graph import Graph
from jst.quantize.calibration import Ranges
from jst.quantize.options import QuantizeOptions
from jst.quantize.planning.planner import Planner
from jst.quantize.planning.precision import Calibrated, Widths
from jst.quantize.real import RealGraph, Value


@dataclass(frozen=True)
class Study:
    """A lowered model with its calibration."""

    graph: RealGraph
    ranges: Ranges
    options: QuantizeOptions
    depths: Mapping[str, int]
    """How many terms each layer adds up for one result."""
    _latest: dict[Widths, tuple[Graph, Planner]] = field(default_factory=dict, init=False)

    def precision(self, widths: Widths, layers: Mapping[str, Widths] | None = None) -> Calibrated:
        """The choice of scales at these widths."""
        return Calibrated(self.graph, self.ranges, self.options, self.depths, widths, layers)

    def plan(self, widths: Widths, layers: Mapping[str, Widths] | None = None) -> Graph:
        """The graph at these widths."""
        if not layers:
            return self.planned(widths)[0]
        return Planner(self.graph, self.precision(widths, layers)).plan()

    def planned(self, widths: Widths) -> tuple[Graph, Planner]:
        """The graph and its planner. The latest are kept: a search often ends on its winner."""
        if widths not in self._latest:
            self.forget()
            planner = Planner(self.graph, self.precision(widths))
            self._latest[widths] = planner.plan(), planner
        return self._latest[widths]

    def forget(self) -> None:
        """Free the weights of the latest graph."""
        self._latest.clear()

    @cached_property
    def watched(self) -> Sequence[Value]:
        """The real-valued outputs, and for integer ones the last reals that decide them."""
        found: dict[Value, None] = {}
        pending, seen = list(self.graph.outputs.values()), set()
        while pending:
            value = pending.pop()
            if value not in seen and value.constant is None:
                seen.add(value)
                if value.integer:
                    pending += value.operands
                else:
                    found[value] = None
        return list(found)
