"""Arrays of field elements, held as the signed integers nearest to zero.

An array is int64 wherever its values allow, and holds Python integers otherwise. Every
operation bounds its result first, so int64 never wraps and honest witnesses stay on BLAS.
"""

import math
from collections.abc import Sequence

import numpy as np

from jst.circuit.program import FIELD, BilinearForm, Contraction, Convolution
from jst.tensors import Array, Shape
from jst_ops import arithmetic
from jst_ops.limbs import peak as peak

_HALF = FIELD // 2
_ROOM = 2**63


def elements(values: Array | Sequence[int] | int) -> Array:
    """Any integers as field elements."""
    array = np.asarray(values, None if isinstance(values, np.ndarray | np.generic) else object)
    if array.dtype.kind == "f":
        raise TypeError("field elements are integers")
    if np.can_cast(array.dtype, np.int64):
        return array.astype(np.int64, copy=False)
    array = array.astype(object, copy=False)
    if peak(array) >= _ROOM:
        array = np.asarray((array + _HALF) % FIELD - _HALF, dtype=object)
    return array.astype(np.int64) if peak(array) < _ROOM else array


def content(values: Array) -> object:
    """A key that is equal for equal arrays."""
    values = elements(values)
    return values.shape, values.tobytes() if values.dtype == np.int64 else tuple(values.flat)


def residues(values: Array) -> Array:
    """The representatives from 0 to FIELD − 1, still int64 if none was negative."""
    if values.size == 0 or values.min() >= 0:
        return values
    return np.asarray(values.astype(object) % FIELD, dtype=object)


def widened(bound: int, *arrays: Array) -> list[Array]:
    """The arrays in one type that holds them and any result of magnitude up to `bound`."""
    if bound < _ROOM and all(array.dtype == np.int64 for array in arrays):
        return list(arrays)
    return [array.astype(object, copy=False) for array in arrays]


def add(a: Array, b: Array) -> Array:
    """a + b, broadcast."""
    a, b = widened(peak(a) + peak(b), a, b)
    return elements(a + b)


def subtract(a: Array, b: Array) -> Array:
    """a − b, broadcast."""
    return add(a, elements(-b))


def multiply(a: Array, b: Array) -> Array:
    """a × b, broadcast."""
    a, b = widened(peak(a) * peak(b), a, b)
    return elements(a * b)


def bilinear(form: BilinearForm, a: Array, b: Array) -> Array:
    """form(a, b)."""
    if isinstance(form, Contraction):
        a, b = widened(peak(a) * _largest_sum(b, (b.ndim - 2,)), a, b)
        return elements(arithmetic.matmul(a, b))
    if isinstance(form, Convolution):
        a, b = widened(peak(a) * _largest_sum(b, tuple(range(1, b.ndim))), a, b)
        return elements(arithmetic.conv(a, b, form.window, form.group))
    return multiply(a, b)


def bilinear_shape(form: BilinearForm, a: Shape, b: Shape) -> Shape:
    """The shape of form(a, b)."""
    if isinstance(form, Contraction):
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    if isinstance(form, Convolution):
        return (a[0], b[0], *form.window.output_shape(a[2:]))
    return np.broadcast_shapes(a, b)


def _largest_sum(values: Array, axes: tuple[int, ...]) -> int:
    """A bound on the sums of magnitudes along `axes`."""
    rough = peak(values) * math.prod(values.shape[axis] for axis in axes)
    return rough if rough >= _ROOM else peak(np.abs(values).sum(axes))
