"""Raising the opset, from 7 on, with each node converted to keep its meaning.

ONNX's own converter changes the results of Upsample, Resize-10 and Hardmax, and takes
quadratic time.
"""

import onnx
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.nodes import is_op
from jst.graph.passes.base import NodePass
from jst.graph.passes.functions import InlineFunctions
from jst.graph.passes.opset_changes import NEED_TYPES, convert
from jst.graph.passes.shapes import InferShapes

OLDEST_OPSET = 7


class UpgradeOpset(NodePass):
    """Raise the default domain to opset `target`, inlining functions. A newer model stays."""

    def __init__(self, target: int = 18) -> None:
        self.target = target

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._source = model.opset_imports.setdefault("", self.target)
        if self._source < OLDEST_OPSET:
            raise ModelError(
                f"The model has opset {self._source}; the oldest supported is {OLDEST_OPSET}.",
                "Export it again with a newer opset.",
            )
        if self._source > (newest := onnx.defs.onnx_opset_version()):
            raise ModelError(
                f"The model has opset {self._source}; the installed onnx knows up to {newest}.",
                "Upgrade onnx, or export the model with an older opset.",
            )
        if self._source >= self.target:
            return ir.passes.PassResult(model, False)
        if model.functions:
            InlineFunctions()(model)
        self._old = set(model.graph.all_nodes())
        if self._source < 13 and any(is_op(node, *NEED_TYPES) for node in self._old):
            InferShapes()(model)
        super().call(model)
        model.opset_imports[""] = self.target
        needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", self.target)])
        model.ir_version = max(model.ir_version, needed)
        return ir.passes.PassResult(model, True)

    def rewrite(self, node: ir.Node) -> bool:
        return node in self._old and convert(node, self._source, self.target)
