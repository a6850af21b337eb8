"""Which tensors are free of infinities and NaN."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import is_op
from jst.graph.passes.casts import is_lossless
from jst.graph.traits import AVERAGE_POOLS, MAX_POOLS, MOVES, PRODUCTS
from jst.tools.surgery.values import is_float

# No larger than their inputs, or bounded outright.
_TAME = (
    *MOVES,
    *("Concat", "Pad", "Where", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Max", "Min"),
    *("Relu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Gelu", "Softmax"),
    *(*MAX_POOLS, "Sin", "Cos", "ReduceMax", "ReduceMin", "TopK"),
)
# Finite short of an overflow, which takes little in half precision.
_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Sum", *PRODUCTS, "LeakyRelu", "PRelu"),
    *(*AVERAGE_POOLS, "ReduceSum", "ReduceMean", "Resize", "DequantizeLinear"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization"),
)
_HUGE = 1e18  # Constants such as -3.4e38 stand for infinity, and one product makes them so.


def finite_tensors(model: ir.Model, *, finite_inputs: bool) -> set[ir.Value]:
    """The tensors of the main graph that only well-behaved operators lead to.

    A model that tests for NaN or infinity expects them, so its inputs never count as finite.
    """
    graph = model.graph
    trusted = finite_inputs and not any(map(_tests_for_nan, graph.all_nodes()))
    finite = {value for value in graph.inputs if trusted or _cannot_be_nan(value)}
    finite.update(filter(_is_moderate_constant, graph.initializers.values()))
    for node in graph:
        passed_on = _keeps_finite(node) and all(v is None or v in finite for v in node.inputs)
        finite.update(
            value
            for value in node.outputs
            if passed_on or _cannot_be_nan(value) or _is_moderate_constant(value)
        )
    return finite


def _tests_for_nan(node: ir.Node) -> bool:
    return is_op(node, "IsNaN", "IsInf") or (is_op(node, "Equal") and len(set(node.inputs)) == 1)


def _cannot_be_nan(value: ir.Value) -> bool:
    return value.dtype is not None and not is_float(value.dtype)


def _is_moderate_constant(value: ir.Value) -> bool:
    data = constant_of(value)
    if data is None or not is_float(value.dtype):
        return data is not None
    return float(np.abs(data).max(initial=0)) < _HUGE


def _keeps_finite(node: ir.Node) -> bool:
    if is_op(node, *_TAME):
        return True
    if not is_op(node, "Cast", "Div", *_ARITHMETIC):
        return False
    if node.op_type == "Div":
        divisor = constant_of(node.inputs[1])
        if divisor is None or not (np.abs(divisor.astype(np.float64)) > 1 / _HUGE).all():
            return False
    source, result = node.inputs[0], node.outputs[0].dtype
    widened = node.op_type == "Cast" and source is not None and is_lossless(source.dtype, result)
    return widened or result in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
