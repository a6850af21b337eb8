"""MatMul and Gemm as 1×1 convolutions, or else as rank-4 products."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import FLOATS, holds_floats, input_at, is_op, required_input
from jst.graph.passes.base import LeftAlone
from jst.tools.surgery.rewrite import (
    RANK,
    Frame,
    Results,
    Writer,
    arrange,
    dims_of,
    dtype_of,
    is_stored,
    rank_of,
    rewrites,
)

_CHANNELS_LAST = [0, 3, 2, 1]  # Its own inverse.


@rewrites("MatMul", "Gemm")
def matmul_to_conv(write: Writer, node: ir.Node) -> Results:
    """x·W for a constant matrix W is Transpose, 1×1 Conv, Transpose; other products get rank 4."""
    return _convolve(write, node) if becomes_conv(node) else product_in_4d(write, node)


def becomes_conv(node: ir.Node) -> bool:
    """Whether a node multiplies a float tensor of rank 2 to 4 by a constant matrix."""
    if not is_op(node, "MatMul", "Gemm"):
        return False
    data, weights = required_input(node, 0), required_input(node, 1)
    if data.shape is None or weights.shape is None or data.dtype not in FLOATS:
        return False
    fits = len(data.shape) in (2, 3) or (len(data.shape) == RANK and data.shape[0] == 1)
    return fits and is_stored(weights) and len(weights.shape) == 2


def _convolve(write: Writer, node: ir.Node) -> Results:
    data, weights = required_input(node, 0), required_input(node, 1)
    order = (0, 1) if node.attributes.get_int("transB") else (1, 0)
    kernel = arrange(write, weights, (*order, None, None))
    alpha = node.attributes.get_float("alpha", 1.0)
    if alpha != 1 and (stored := constant_of(kernel)) is not None:
        kernel, alpha = write.constant((stored * alpha).astype(stored.dtype)), 1
    bias = _channel_bias(write, node) if alpha == 1 else None
    frame = Frame.around(data)
    rows = _matrix(write, frame, data, node.attributes.get_int("transA"))
    pixels = write.once((rows, "pixels"), lambda: write.op("Transpose", rows, perm=_CHANNELS_LAST))
    result = write.op("Conv", pixels, kernel, *filter(None, [bias]), kernel_shape=[1, 1])
    result = _scaled(write, write.op("Transpose", result, perm=_CHANNELS_LAST), alpha)
    return [frame.leave(write, result if bias else _plus_bias(write, node, result))]


def _channel_bias(write: Writer, node: ir.Node) -> ir.Value | None:
    """Gemm's beta·C as a convolution's bias, if it is constant and the same for every row."""
    bias, beta = constant_of(input_at(node, 2)), node.attributes.get_float("beta", 1.0)
    columns = dims_of(node.outputs[0])[-1]
    if bias is None or beta == 0 or not isinstance(columns, int):
        return None
    if bias.ndim == 2 and len(bias) != 1:
        return None
    return write.constant(np.broadcast_to(bias.ravel() * beta, columns).astype(bias.dtype))


def product_in_4d(write: Writer, node: ir.Node) -> Results:
    """Any MatMul or Gemm as a MatMul of rank-4 operands."""
    left, right = required_input(node, 0), required_input(node, 1)
    if rank_of(left) == rank_of(right) == RANK:
        return None
    # A vector is a row on the left and a column on the right, and that axis is not in the result.
    missing = [axis for axis, side in ((-2, left), (-1, right)) if rank_of(side) == 1]
    left = arrange(write, left, (None, 0)) if -2 in missing else left
    right = arrange(write, right, (0, None)) if -1 in missing else right
    frame = Frame.around(left, right, named=(-2, -1))
    product = write.op(
        "MatMul",
        _matrix(write, frame, left, node.attributes.get_int("transA")),
        _matrix(write, frame, right, node.attributes.get_int("transB")),
    )
    result = _plus_bias(write, node, _scaled(write, product, node.attributes.get_float("alpha", 1)))
    axes = [axis for axis in range(frame.rank) if axis - frame.rank not in missing]
    return [frame.leave(write, result, axes)]


def _matrix(write: Writer, frame: Frame, value: ir.Value, transposed: int | None) -> ir.Value:
    value = frame.enter(write, value)
    return arrange(write, value, (0, 1, 3, 2)) if transposed else value


def _plus_bias(write: Writer, node: ir.Node, product: ir.Value) -> ir.Value:
    bias, beta = input_at(node, 2), node.attributes.get_float("beta", 1.0)
    if bias is None or beta == 0:
        return product
    return write.op("Add", product, _scaled(write, Frame.around(bias).enter(write, bias), beta))


def _scaled(write: Writer, value: ir.Value, factor: float) -> ir.Value:
    if factor == 1:
        return value
    if not holds_floats(value):
        raise LeftAlone("it scales integers by a float")
    return write.op("Mul", value, write.number(factor, dtype_of(value)))
