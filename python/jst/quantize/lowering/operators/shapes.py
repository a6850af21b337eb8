"""Shapes and constants."""

import math
from collections.abc import Sequence

import numpy as np

from jst.quantize.algebra import reshape, transpose
from jst.quantize.lowering.layout import axes_of, axis_of, broadcast_to
from jst.quantize.lowering.registry import lowers
from jst.quantize.real import UnsupportedError, Value, lift
from jst.tensors import Array


@lowers("Identity")
def _identity(x: Value) -> Value:
    return x


@lowers("Dropout", note="not in training mode", ignores=["seed"])
def _dropout(
    x: Value, ratio: Array | None = None, training_mode: Array | None = None
) -> tuple[Value, Value]:
    if training_mode is not None and training_mode.any() and (ratio is None or ratio.any()):
        raise UnsupportedError("it is in training mode, where it is random")
    return x, broadcast_to(lift(1), x.shape)


@lowers("Reshape")
def _reshape(x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    sizes = enumerate(shape.tolist())
    return reshape(x, [size if size or allowzero else x.shape[axis] for axis, size in sizes])


@lowers("Flatten")
def _flatten(x: Value, *, axis: int = 1) -> Value:
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze")
def _squeeze(x: Value, axes: Array | None = None) -> Value:
    if axes is None or not axes.size:
        return reshape(x, [size for size in x.shape if size != 1])
    dropped = axes_of(axes.flat, x.rank)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@lowers("Unsqueeze")
def _unsqueeze(x: Value, axes: Array) -> Value:
    shape = list(x.shape)
    for axis in axes_of(axes.flat, x.rank + axes.size):
        shape.insert(axis, 1)
    return reshape(x, shape)


@lowers("Transpose")
def _transpose(x: Value, *, perm: Sequence[int] = ()) -> Value:
    return transpose(x, [axis_of(axis, x.rank) for axis in perm] or range(x.rank)[::-1])


@lowers("Expand")
def _expand(x: Value, shape: Array) -> Value:
    return broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


@lowers("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return lift(np.array(x.shape[start:end], np.int64))


@lowers("Size")
def _size(x: Value) -> Value:
    return lift(x.size)


@lowers("Constant")
def _constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms = (value, value_float, value_floats, value_int, value_ints)
    (given,) = (form for form in forms if form is not None)
    return lift(np.asarray(given))


@lowers("ConstantOfShape")
def _constant_of_shape(shape: Array, *, value: Array | None = None) -> Value:
    return broadcast_to(lift(0.0 if value is None else value.reshape(())), shape.tolist())


@lowers("Range", ignores=["stash_type"])
def _range(start: Array, limit: Array, delta: Array) -> Value:
    return lift(np.arange(start.item(), limit.item(), delta.item()))
