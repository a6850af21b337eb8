"""The Int64 operators as numpy functions. Each gives the exact result, or raises.

Positional parameters are the node's inputs, which the kernel may not change; keyword-only ones
are its attributes, with their types.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jst_ops import arithmetic, scaling
from jst_ops.attributes import auto_padded, integers, read_factor, read_window
from jst_ops.limbs import SAFE, Array, peak

Function = Callable[..., Array]


@dataclass(frozen=True)
class Kernel:
    """An operator's function, and the type of its first input. All other tensors are int64."""

    function: Function
    reads: str


KERNELS: dict[str, Kernel] = {}


def _kernel(op_type: str, reads: str = "int64") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KERNELS[op_type] = Kernel(function, reads)
        return function

    return register


@_kernel("Int64Conv")
def _conv(
    x: Array,
    w: Array,
    bias: Array,
    scale: Array,
    *,
    auto_pad: str,
    strides: str,
    pads: str,
    dilations: str,
    kernel_shape: str,
    group: int,
    rescale: int,
) -> Array:
    window = read_window(integers(kernel_shape) or w.shape[2:], strides, pads, dilations)
    window = auto_padded(window, auto_pad, x.shape[2:])
    window.output_of_conv(x.shape, w.shape, group)
    product = arithmetic.conv(x, w, window, group, wrap=False)
    return _finish(product, bias.reshape(-1, *[1] * (x.ndim - 2)), _divisor(scale, rescale))


@_kernel("Int64Gemm")
def _gemm(
    a: Array,
    b: Array,
    c: Array,
    scale: Array,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    rescale: int,
) -> Array:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"{a.shape} and {b.shape} are not both matrices")
    product = arithmetic.matmul(a.T if transA else a, b.T if transB else b, wrap=False)
    if alpha == beta == 1:
        return _finish(product, c, _divisor(scale, rescale))
    left, right = read_factor("alpha", alpha), read_factor("beta", beta)
    common = math.lcm(left.denominator, right.denominator)
    return _finish(
        product.astype(object) * int(left * common),
        np.atleast_1d(c).astype(object) * int(right * common),
        common * _divisor(scale, rescale),
    )


@_kernel("Int64MatMul")
def _matmul(a: Array, b: Array, c: Array, scale: Array, *, rescale: int) -> Array:
    if min(a.ndim, b.ndim) < 2:
        raise ValueError(f"{a.shape} and {b.shape} are not both stacks of matrices")
    return _finish(arithmetic.matmul(a, b, wrap=False), c, _divisor(scale, rescale))


@_kernel("Int64Relu")
def _relu(x: Array) -> Array:
    return _max(x, np.zeros((), np.int64))


@_kernel("Int64MaxPool")
def _max_pool(x: Array, *, strides: str, pads: str, kernel_shape: str, dilations: str) -> Array:
    window = read_window(integers(kernel_shape), strides, pads, dilations)
    window.output_of_pool(x.shape)
    return arithmetic.max_pool(x, window)


@_kernel("Int64Max")
def _max(a: Array, b: Array) -> Array:
    return np.asarray(np.maximum(a, b))


@_kernel("Int64Between")
def _between(x: Array, low: Array, high: Array, positions: Array) -> Array:
    _require_inside(positions, 0, x.size)
    return arithmetic.between(x, positions, low, high).astype(np.int64)


@_kernel("Int64Rescale")
def _rescale(x: Array, scale: Array) -> Array:
    return arithmetic.floor_divide(x, _divisor(scale))


@_kernel("Int64Divide")
def _divide(a: Array, b: Array) -> Array:
    if (b < 1).any():
        raise ValueError("a divisor is not positive")
    return np.asarray(a // b)


@_kernel("Int64Lookup")
def _lookup(x: Array, table: Array) -> Array:
    _require_inside(x, 0, len(table))
    return np.asarray(table[x])


@_kernel("Int64Piecewise")
def _piecewise(x: Array, edges: Array, values: Array, slopes: Array) -> Array:
    if not values.shape == slopes.shape == (edges.size - 1,) or (edges[1:] <= edges[:-1]).any():
        raise ValueError("the table's edges, values and slopes do not fit together")
    _require_inside(x, int(edges[0]), int(edges[-1]))
    if peak(values) + peak(slopes) * (int(edges[-1]) - int(edges[0])) >= SAFE:
        edges, values, slopes = (table.astype(object) for table in (edges, values, slopes))
    return arithmetic.piecewise(x, edges, values, slopes).astype(np.int64, copy=False)


@_kernel("Int64RangeCheck")
def _range_check(x: Array, bounds: Array) -> Array:
    """0 if x lies within the bounds; else an index that a Gather from one element refuses."""
    low, high = bounds.tolist()
    for value in (int(x.max()), int(x.min())) if x.size else ():
        if not low <= value <= high:
            return np.array(value if value not in (-1, 0) else 1)
    return np.array(0)


@_kernel("Int64FromReal", reads="double")
def _from_real(x: Array, scale: Array) -> Array:
    return scaling.scale_reals(x, _divisor(scale))


@_kernel("Int64FromColumns", reads="double")
def _from_columns(x: Array, exponents: Array) -> Array:
    return scaling.scale_reals(x, np.ldexp(1.0, exponents.astype(np.int32)))


@_kernel("Int64FromOrder", reads="double")
def _from_order(x: Array, *, bits: int) -> Array:
    return scaling.ordinals(x, bits)


@_kernel("Int64FromInteger")
@_kernel("Int64FromUnsigned", reads="uint64")
def _from_integer(x: Array, scale: Array) -> Array:
    return scaling.scale_integers(x, _divisor(scale))


def _divisor(scale: Array, rescale: int = 1) -> int:
    divisor = int(scale.item()) if rescale else 1
    if divisor < 1:
        raise ValueError(f"the scale {divisor} is not positive")
    return divisor


def _finish(product: Array, bias: Array, divisor: int) -> Array:
    """floor((product + bias) / divisor). Raises OverflowError if that does not fit int64."""
    if product.dtype == object or peak(bias) >= SAFE:
        product, bias = product.astype(object), bias.astype(object)
    product += bias
    quotient = arithmetic.floor_divide(product, divisor) if divisor > 1 else product
    return quotient.astype(np.int64, copy=False)


def _require_inside(x: Array, start: int, stop: int) -> None:
    if x.size and not start <= int(x.min()) <= int(x.max()) < stop:
        raise ValueError("a value lies outside the table")
