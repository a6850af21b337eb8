"""Tests for infinity and NaN."""

from jst.quantize.algebra import maximum
from jst.quantize.lowering.registry import Node, lowers
from jst.quantize.real import Value

_NOTE = "see [infinity and NaN](#infinity-and-nan)"


@lowers("IsNaN", note=_NOTE)
def _is_nan(x: Value, *, node: Node) -> Value:
    if node.origins.is_traced(node.onnx.inputs[0]):
        operand = node.compared(0, x)
        if operand.origin.exact.all():
            return operand.missing()
        return maximum(operand.missing(), node.infinities.is_nan(node.onnx.inputs[0], x))
    return node.infinities.is_nan(node.onnx.inputs[0], x)


@lowers("IsInf", note=_NOTE)
def _is_inf(x: Value, *, node: Node, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    low, high = (node.infinities.is_infinite(node.onnx.inputs[0], x, sign) for sign in (-1, 1))
    return low * bool(detect_negative) + high * bool(detect_positive)
