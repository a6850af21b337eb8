"""Every constant as an initializer, and no initializer as an input."""

import onnx_ir as ir

from jst.graph.constants import set_constant, tensor_of
from jst.graph.edit import Builder
from jst.graph.nodes import is_op
from jst.graph.passes.base import NodePass


class ConstantsToInitializers(NodePass):
    """Replace Constant nodes with initializers. Sparse ones were made dense on loading."""

    def rewrite(self, node: ir.Node) -> bool:
        tensor = tensor_of(node.outputs[0]) if is_op(node, "Constant") else None
        if tensor is None:
            return False
        builder = Builder(node)
        builder.replace(builder.constant(tensor, node.outputs[0].name or ""))
        return True


class WeightsOutOfInputs(ir.passes.InPlacePass):
    """Take initializers off the list of inputs, where old exporters put them."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        inputs = list(model.graph.inputs)
        model.graph.inputs.clear()
        for value in inputs:
            if value.const_value is None:
                model.graph.inputs.append(value)
            else:
                set_constant(value, value.const_value)
        model.ir_version = max(model.ir_version, 4)
        return ir.passes.PassResult(model, len(inputs) != len(model.graph.inputs))
