"""Unique names for nodes and values."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import onnx_ir as ir

from jst.graph.nodes import all_values, use_count

_Named = TypeVar("_Named", ir.Node, ir.Value)


class UniqueNames(ir.passes.InPlacePass):
    """Name the graph, every node and every value in use, uniquely across subgraphs.

    Inputs and outputs keep their names, and so does everything whose name is already unique.
    `onnx_ir`'s pass lets subgraphs share names, and names the outputs that a node omits.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        graphs = list(model.graphs())
        values = [*model.graph.inputs, *model.graph.outputs]
        values += (v for graph in graphs for v in all_values(graph) if v.name or use_count(v))
        modified = not all(graph.name for graph in graphs)
        for graph in graphs:
            graph.name = graph.name or "graph"
        modified |= _rename([n for graph in graphs for n in graph], lambda node: node.op_type)
        modified |= _rename(list(dict.fromkeys(values)), lambda _: "value")
        return ir.passes.PassResult(model, modified)


def _rename(items: Sequence[_Named], default: Callable[[_Named], str]) -> bool:
    owners = {item.name: item for item in reversed(items) if item.name}
    counts: Counter[str] = Counter()
    for item in items:
        if item.name and owners[item.name] is item:
            continue
        name = stem = item.name or default(item)
        while name == stem or name in owners:
            counts[stem] += 1
            name = f"{stem}_{counts[stem]}"
        item.name = name
        owners[name] = item
    return bool(counts)
