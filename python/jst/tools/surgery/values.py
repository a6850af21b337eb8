"""What is certain about a tensor's values, whatever the model's input."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import holds_floats, is_op, made_by, required_input, static_shape
from jst.graph.passes.casts import exact_range, is_lossless
from jst.graph.traits import MOVES

_LOOK_BACK = 32  # Keeps a long chain of moves from costing quadratic time.


def integer_range(value: ir.Value) -> tuple[int, int] | None:
    """Bounds on a tensor, if it holds whole numbers only."""
    value = _origin(value)
    data, node = constant_of(value), value.producer()
    if data is not None and data.size and data.dtype.kind in "biuf":
        integral = data.dtype.kind != "f" or (
            np.isfinite(data).all() and (data == data.round()).all()
        )
        return (int(data.min()), int(data.max())) if integral else None
    if node and (is_op(node, "ArgMax", "ArgMin") or (is_op(node, "TopK") and value.index() == 1)):
        axis = node.attributes.get_int("axis", -1 if node.op_type == "TopK" else 0)
        if shape := static_shape(node.inputs[0]):
            return 0, shape[axis] - 1
    return None if value.dtype is None or holds_floats(value) else exact_range(value.dtype)


def holds(dtype: ir.DataType, value: ir.Value) -> bool:
    """Whether every element of a tensor is exact in `dtype`."""
    value = _origin(value)
    if is_lossless(value.dtype, dtype):
        return True
    found, room = integer_range(value), exact_range(dtype)
    if found is not None and room is not None:
        return room[0] <= found[0] and found[1] <= room[1]
    data = constant_of(value)
    if data is None or data.dtype.kind != "f" or not dtype.is_floating_point():
        return False
    with np.errstate(over="ignore"):
        return bool((data.astype(dtype.numpy()).astype(data.dtype) == data).all())


def _origin(value: ir.Value) -> ir.Value:
    """An earlier tensor that has all the elements of this one."""
    for _ in range(_LOOK_BACK):
        if (node := made_by(value, "Cast", *MOVES)) is None:
            break
        source = required_input(node, 0)
        if not is_lossless(source.dtype, value.dtype):
            break
        value = source
    return value
