"""Choosing a model's outputs."""

import difflib
import logging
from collections.abc import Sequence

import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.nodes import all_values
from jst.graph.passes.dead_code import RemoveDeadCode

_log = logging.getLogger(__name__)


class CutAt(ir.passes.InPlacePass):
    """Make the named tensors the model's only outputs. No names leave it whole."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [names] if isinstance(names, str) else names

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if self.names:
            values = find_values(model.graph, self.names)
            model.graph.outputs.clear()
            model.graph.outputs.extend(values)
            RemoveDeadCode()(model)
        return ir.passes.PassResult(model, bool(self.names))


def find_values(graph: ir.Graph, names: Sequence[str]) -> list[ir.Value]:
    """The tensors with these names, each once; an unknown name gets a suggestion."""
    known = {value.name: value for value in all_values(graph) if value.name}
    for name in names:
        if name not in known:
            written = [v.name for n in graph if n.name == name for v in n.outputs if v.name]
            close = written or difflib.get_close_matches(name, known)
            hint = f"Did you mean {' or '.join(map(repr, close))}?"
            raise ModelError(
                f"The model has no tensor called '{name}'.",
                hint if close else "Give the name of a node's output.",
            )
    return [known[name] for name in dict.fromkeys(names)]


class DropDanglingOutputs(ir.passes.InPlacePass):
    """Drop, with a warning, each output that is no node's result, input or initializer."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        outputs = model.graph.outputs
        dangling = [
            value
            for value in outputs
            if value.producer() is None and not (value.is_graph_input() or value.is_initializer())
        ]
        if len(dangling) == len(outputs):
            raise ModelError("The model computes none of its outputs.", "Export it again.")
        for value in dangling:
            _log.warning("Nothing produces the output '%s'; it is dropped.", value.name)
            outputs.remove(value)
        return ir.passes.PassResult(model, bool(dangling))
