"""Sigmoids divided by their sum, as skl2onnx writes the probabilities of an SGDClassifier.

Its scores reach hundreds, so the exponentials and the sum span more than fixed point holds.
A Softmax of the sigmoids' logarithms gives the same shares.
"""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import is_op, made_by, static_shape
from jst.graph.passes.base import NodePass


class SigmoidSharesToSoftmax(NodePass):
    """Rewrite (p + z) / (Σp + n z), where p = 1 / (exp(u) + 1), and z says that Σp is 0."""

    def rewrite(self, node: ir.Node) -> bool:
        u = _exponent(node) if is_op(node, "Div") else None
        if u is None or u.dtype is None:
            return False
        b, limits = Builder(node), np.finfo(u.dtype.numpy())
        # In floats p is exactly 1 below `low`, and 0 above `high`. Those ties decide labels.
        low, high = np.log(limits.eps / 2), np.log(limits.max)
        vanishes = b.op("Cast", b.op("Greater", u, high), to=u.dtype)
        u = b.op("Add", b.op("Clip", u, low, high), b.op("Mul", vanishes, -low))
        scores = b.op("Neg", u)
        for reader in node.outputs[0].consumers():
            if is_op(reader, "ArgMax") and reader.attributes.get_int("axis", 0) in (1, -1):
                reader.replace_input_with(0, scores)
        b.replace(b.op("Softmax", b.op("Neg", b.op("Softplus", u)), axis=1))
        return True


def _exponent(quotient: ir.Node) -> ir.Value | None:
    """The u of the pattern, if this Div ends it."""
    (p, z), (total, extra) = (_operands(each, "Add") for each in quotient.inputs)
    power, one = _operands(_source(p, "Reciprocal"), "Add")
    (summed, axes), (flag, count) = _operands(total, "ReduceSum"), _operands(extra, "Mul")
    shape = static_shape(p) or ()
    matches = (
        len(shape) == 2
        and static_shape(total) == (shape[0], 1)
        and summed is p
        and flag is z
        and _source(z, "Cast", "Not", "Cast") is total
        and all(map(_equals, (one, axes, count), (1, 1, shape[1])))
    )
    return _source(power, "Exp") if matches else None


def _operands(x: ir.Value | None, op_type: str) -> tuple[ir.Value | None, ...]:
    node = made_by(x, op_type)
    return tuple(node.inputs) if node and len(node.inputs) == 2 else (None, None)


def _source(x: ir.Value | None, *op_types: str) -> ir.Value | None:
    """What x is computed from by these operators, of which the last is applied first."""
    for op_type in op_types:
        node = made_by(x, op_type)
        x = node.inputs[0] if node else None
    return x


def _equals(x: ir.Value | None, number: int) -> bool:
    constant = constant_of(x)
    return constant is not None and constant.ravel().tolist() == [number]
