"""What ONNX element types mean for real values."""

from typing import Any

import numpy as np
import onnx_ir as ir

from jst.data.values import integer_limits
from jst.quantize.algebra import require
from jst.quantize.real import UnsupportedError, Value

HUGE = 2.0**63
"""No int64 holds a value of this size, at any scale."""

_FLOATS = {ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16}


def is_integer(dtype: ir.DataType) -> bool:
    """Whether the type holds integers, booleans, or strings, whose numbers are integers."""
    return dtype in (ir.DataType.BOOL, ir.DataType.STRING) or dtype.is_integer()


def check_target(dtype: ir.DataType) -> ir.DataType:
    """The type to convert to. Rounding to a float of fewer than 16 bits is not reproduced."""
    if dtype not in _FLOATS and (dtype == ir.DataType.STRING or not is_integer(dtype)):
        raise UnsupportedError(f"the type {dtype.name.lower()} is not supported")
    return dtype


def element_type(tensor: ir.Value) -> ir.DataType:
    """The element type of a model's input or output, which must be a tensor."""
    if not isinstance(tensor.type, ir.TensorType):
        raise UnsupportedError("it is not a tensor of a known type")
    dtype = tensor.type.dtype
    return (
        dtype if dtype.is_floating_point() or dtype == ir.DataType.STRING else check_target(dtype)
    )


def port_type(dtype: ir.DataType) -> np.dtype[Any]:
    """The type in which values enter and leave: a wider one if runtimes cannot pass their own."""
    if dtype.is_floating_point() and dtype not in _FLOATS:
        return np.dtype(np.float32)
    return np.dtype(np.int8) if dtype.is_integer() and dtype.bitwidth < 8 else dtype.numpy()


def limits(dtype: ir.DataType) -> tuple[int, int]:
    """The least and greatest value of an integer or boolean type."""
    low, high = integer_limits(dtype.numpy())
    return low, min(high, 2**63 - 1)


def fit(x: Value, dtype: ir.DataType) -> Value:
    """x, where leaving the type's range is a named error. Planning sees to int64's own."""
    if dtype == ir.DataType.STRING or not is_integer(dtype):
        return x
    if not x.integer:
        raise UnsupportedError(f"it is not supported for {dtype.name.lower()}")
    return x if dtype == ir.DataType.INT64 else require(x, *limits(dtype))


def check_representable(x: Value) -> None:
    """Refuse a constant that no scale can turn into int64."""
    if x.constant is None or x.constant.dtype.kind != "f" or not x.size:
        return
    for extreme in (x.constant.min(), x.constant.max()):
        if not abs(extreme) < HUGE:
            raise UnsupportedError(
                f"it needs the constant {extreme:g}, which int64 cannot hold "
                "(such masks work only where all they reach is Softmax or Exp)"
            )
