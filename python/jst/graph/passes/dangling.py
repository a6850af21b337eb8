"""Graph outputs that nothing produces."""

import logging

import onnx_ir as ir

from jst.errors import ModelError

_log = logging.getLogger(__name__)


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
