"""The passes that open every tool."""

import logging
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.edit import UniqueNames, WeightsOutOfInputs
from jst.graph.nodes import find_values, schema_of, signature
from jst.graph.passes.base import NodePass, run_passes
from jst.graph.passes.cleanup import RemoveDeadCode
from jst.graph.passes.opset import InlineFunctions

_log = logging.getLogger(__name__)


def normalize(model: ir.Model, *, flatten: bool = True, cut_at: Sequence[str] = ()) -> ir.Model:
    """Give `model` valid nodes, unique names and only true inputs, in place.

    With `flatten`, functions are inlined, and only what the outputs or `cut_at` need remains.
    """
    run_passes(model, [WeightsOutOfInputs(), UniqueNames()])
    if flatten:
        run_passes(
            model, [InlineFunctions(), CutAt(cut_at), DropDanglingOutputs(), RemoveDeadCode()]
        )
    return Validate()(model).model


class Validate(NodePass):
    """Check the inputs, outputs and attributes of standard nodes."""

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = onnx.IR_VERSION
        self._context.opset_imports = dict(model.opset_imports)

    def rewrite(self, node: ir.Node) -> bool:
        schema = schema_of(node, self.model)
        if schema is None or schema.deprecated:
            return False
        proto = signature(node)[0]
        for attribute in proto.attribute:
            if attribute.HasField("g"):  # Its nodes have their own turn.
                attribute.g.CopyFrom(onnx.GraphProto(name="body"))
        try:
            onnx.checker.check_node(proto, self._context)
        except onnx.checker.ValidationError as error:
            raise ValueError(str(error).splitlines()[0]) from error
        return False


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
