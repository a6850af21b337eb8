"""Respelling nodes whose shapes ONNX infers differently from how ONNX Runtime computes them."""

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import describe, input_at, is_op, static_shape
from jst.graph.passes.base import NodePass
from jst.graph.passes.opset import UpgradeOpset

_POOLS = ("AveragePool", "LpPool", "MaxPool")


class SettleCeilMode(ir.passes.InPlacePass):
    """Raise a model that pools with `ceil_mode` to opset 22.

    Before it, inference counts a last window that starts beyond the input; the runtime never did.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        pools = (node for node in model.graph.all_nodes() if is_op(node, *_POOLS))
        if any(node.attributes.get_int("ceil_mode", 0) for node in pools):
            return UpgradeOpset(22)(model)
        return ir.passes.PassResult(model, False)


class SettleResize(NodePass):
    """Resize by `sizes` along axes where 10 × 1.3 is 13 to the runtime and 12 to inference."""

    def rewrite(self, node: ir.Node) -> bool:
        scales = constant_of(input_at(node, 2)) if is_op(node, "Resize") else None
        shape = None if scales is None else static_shape(node.inputs[0])
        if scales is None or shape is None or scales.size == 0:
            return False
        if not (np.isfinite(scales).all() and (scales > 0).all()):
            raise ValueError("its scales are not positive")
        axes = node.attributes.get_ints("axes", range(len(shape)))
        dims = np.array([shape[axis] for axis in axes], np.float32)
        sizes = np.floor(dims * scales)
        disputed = sizes != np.floor(dims.astype(np.float64) * scales)
        if not disputed.any() or sizes.max() > 2**24:
            return False
        mode = node.attributes.get_string("coordinate_transformation_mode", "")
        if mode.startswith("tf_") or (sizes / dims != scales)[disputed].any():
            raise ModelError(
                f"The output size of {describe(node)} hangs on the rounding of its scales.",
                "Export it with sizes instead of scales.",
            )
        builder, x = Builder(node), node.inputs[0]
        others = np.where(disputed, np.float32(1), scales)
        if (others != 1).any():
            x = builder.op("Resize", x, None, others, **node.attributes)
        attributes = {k: v for k, v in node.attributes.items() if k != "keep_aspect_ratio_policy"}
        builder.replace(builder.op("Resize", x, None, None, sizes.astype(np.int64), **attributes))
        return True
