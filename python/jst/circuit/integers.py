"""Exact arithmetic on arrays of integers of any size.

An array is int64 wherever its values allow, and holds Python integers otherwise. Every
operation bounds its result first, so int64 never wraps and honest witnesses stay on BLAS. Large
weights may be held in a narrower type, which every operation widens.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from jst.circuit.program import BilinearForm, Contraction, Convolution, Elementwise
from jst.int64.narrow import LARGE, is_narrow
from jst.tensors import Array, Shape
from jst_ops import arithmetic
from jst_ops.limbs import peak as peak

_ROOM = 2**63


def array(values: Array | Sequence[int] | Sequence[Sequence[int]] | int) -> Array:
    """Any integers as an array."""
    made = np.asarray(values, None if isinstance(values, np.ndarray | np.generic) else object)
    if made.dtype.kind == "f":
        raise TypeError("field elements are integers")
    if np.can_cast(made.dtype, np.int64):
        return made.astype(np.int64, copy=False)
    made = made.astype(object, copy=False)
    return made.astype(np.int64) if peak(made) < _ROOM else made


def held(values: Array) -> Array:
    """`array`, except that large weights stay in their narrow type."""
    return values if values.size >= LARGE and is_narrow(values) else array(values)


def compact(values: Array) -> Array:
    """The smallest array of the same rank that broadcasts to `values`."""
    for axis in range(values.ndim if values.size else 0):
        first = values[(slice(None),) * axis + (slice(1),)]
        if values.strides[axis] == 0 or np.all(values == first):
            values = first
    return values


def reduced(values: Array, prime: int) -> Array:
    """The values modulo `prime`, as the signed integers nearest to zero."""
    half = prime // 2
    if (values.dtype != object and half >= 1 << 8 * values.itemsize - 1) or peak(values) <= half:
        return values
    return array(np.asarray((values.astype(object) + half) % prime - half, object))


def content(values: Array) -> object:
    """A key that is equal for equal arrays."""
    values = held(values)
    if values.dtype == object:
        return values.shape, tuple(values.flat)
    digest = hashlib.sha256()
    for block in np.array_split(np.atleast_1d(values), values.size // LARGE + 1):
        digest.update(np.ascontiguousarray(block, np.int64).ravel().data)
    return values.shape, digest.digest()


def residues(values: Array, prime: int) -> Array:
    """The representatives from 0 to `prime` − 1, still int64 if none was negative."""
    if values.size == 0 or values.min() >= 0:
        return values
    return np.asarray(values.astype(object) % prime, dtype=object)


def widened(bound: int, *arrays: Array) -> list[Array]:
    """The arrays in one type that holds them and any result of magnitude up to `bound`."""
    if bound < _ROOM and all(each.dtype.kind == "i" for each in arrays):
        return [each.astype(np.int64, copy=False) for each in arrays]
    return [each.astype(object, copy=False) for each in arrays]


def add(a: Array, b: Array) -> Array:
    """a + b, broadcast."""
    a, b = widened(peak(a) + peak(b), a, b)
    return array(a + b)


def subtract(a: Array, b: Array) -> Array:
    """a − b, broadcast."""
    return add(a, array(-array(b)))


def multiply(a: Array, b: Array) -> Array:
    """a × b, broadcast."""
    a, b = widened(peak(a) * peak(b), a, b)
    return array(a * b)


def bilinear(form: BilinearForm, a: Array, b: Array) -> Array:
    """form(a, b)."""
    if isinstance(form, Elementwise):
        return multiply(a, b)
    a, b = widened(product_bound(form, b.shape, (peak(a), peak(b)), (None, b)), a, b)
    if isinstance(form, Contraction):
        return array(arithmetic.matmul(a, b))
    return array(arithmetic.conv(a, b, form.window, form.group))


def product_bound(
    form: Contraction | Convolution,
    shape: Shape,
    peaks: tuple[int, int],
    values: tuple[Array | None, Array | None],
) -> int:
    """A bound on |form(a, b)| from b's `shape`, the `peaks` of both, and any of their `values`."""
    axes = (len(shape) - 2,) if isinstance(form, Contraction) else tuple(range(1, len(shape)))
    if values[1] is not None:
        return peaks[0] * _largest_sum(values[1], axes)
    if values[0] is not None and isinstance(form, Contraction):
        return peaks[1] * _largest_sum(values[0], (-1,))
    return peaks[0] * peaks[1] * math.prod(shape[axis] for axis in axes)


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
    if rough >= _ROOM:
        return rough
    magnitudes = np.abs(values)
    if is_narrow(values):  # The magnitude of its lowest value fits the unsigned type alone.
        magnitudes = magnitudes.view(f"u{values.itemsize}")
    return peak(magnitudes.sum(axes))
