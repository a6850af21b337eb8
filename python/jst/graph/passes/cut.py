"""Ending a model early."""

import difflib
from collections.abc import Sequence

import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.nodes import all_values
from jst.graph.passes.dead_code import RemoveDeadCode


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
