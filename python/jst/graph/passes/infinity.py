"""Comparisons with infinity, by which attention finds the rows that are masked whole."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import is_op, static_shape
from jst.graph.passes.base import NodePass


class EqualToIsInf(NodePass):
    """Spell `x == ±inf` as IsInf, which needs no infinite constant."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Equal"):
            return False
        for x, other in (node.inputs, node.inputs[::-1]):
            limit, shape = constant_of(other), static_shape(x)
            if limit is None or shape is None or limit.size != 1 or limit.ndim > len(shape):
                continue
            if limit.dtype.kind == "f" and np.isinf(limit).all():
                builder, positive = Builder(node), int(limit.item() > 0)
                signs = {"detect_positive": positive, "detect_negative": 1 - positive}
                builder.replace(builder.op("IsInf", x, **signs))
                return True
        return False
