"""LSTM as rank-4 convolutions and elementwise operators, on the shared unrolling."""

import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.nodes import describe, input_at, is_op
from jst.graph.passes.base import Sweep, run_passes, why_left
from jst.graph.passes.cleanup import RemoveDeadCode
from jst.graph.passes.fold import FoldConstants, is_dequantize
from jst.graph.passes.recurrent import UnrollRecurrent
from jst.tools.surgery.passes.four_d import OpsTo4d
from jst.tools.surgery.passes.matmul import MatMulToConv

_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]


class DecomposeLstm(ir.passes.InPlacePass):
    """Unroll each plain LSTM of static shape, in any direction. Any other LSTM is an error."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        before = set(model.graph.all_nodes())
        layers = [node for node in model.graph.all_nodes() if is_op(node, "LSTM")]
        if not layers:
            return ir.passes.PassResult(model, False)
        for node in layers:
            if found := _extras(node):
                raise _refusal(node, f"it has {' and '.join(found)}")
        fold = FoldConstants(keep=lambda node: node in before or is_dequantize(node))
        run_passes(model, [Sweep(fold, _UnrollLstm()), RemoveDeadCode()])
        for node in layers:
            if node.graph is not None:
                raise _refusal(node, why_left(node) or "it cannot be unrolled")
        run_passes(model, [MatMulToConv().sparing(before), OpsTo4d().sparing(before)])
        return ir.passes.PassResult(model, True)


class _UnrollLstm(UnrollRecurrent):
    def rewrite(self, node: ir.Node) -> bool:
        return is_op(node, "LSTM") and super().rewrite(node)


def _extras(node: ir.Node) -> list[str]:
    attributes = node.attributes
    activations = [name.lower() for name in attributes.get_strings("activations", ())]
    present = {
        "layout=1": attributes.get_int("layout"),
        "sequence_lens": input_at(node, 4) is not None,
        "peepholes": input_at(node, 7) is not None,
        "clip": "clip" in attributes,
        "input_forget": attributes.get_int("input_forget"),
        "custom activations": activations not in ([], _ACTIVATIONS, 2 * _ACTIVATIONS),
        "activation_alpha": attributes.get_floats("activation_alpha"),
        "activation_beta": attributes.get_floats("activation_beta"),
    }
    return [name for name, found in present.items() if found]


def _refusal(node: ir.Node, reason: str) -> ModelError:
    return ModelError(
        f"{describe(node)} cannot be decomposed: {reason}.",
        "Export a plain LSTM with static shapes, or give the shapes with --input-shape.",
    )
