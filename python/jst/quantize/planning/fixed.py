"""Fixed-point steps on int64 tensors: constants, changes of scale and range checks."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import DTypeLike

from jst.encoding import Encoding
from jst.errors import ModelError
from jst.int64 import narrow, ops
from jst.int64.graph import NoRoomError, Op, Tensor, apply, constant
from jst.int64.interval import INT64, Interval
from jst.quantize.real import Value
from jst.tensors import Array, Ints

_BLOCK = 2**15


def power_of_two(at_most: float) -> Fraction:
    """The largest power of two that does not exceed a positive number."""
    return Fraction(2) ** (math.frexp(at_most)[1] - 1)


def peak_of(values: Array) -> float:
    """The largest magnitude, or 0 for no values."""
    return max(-float(values.min(initial=0)), float(values.max(initial=0)))


def exact_scale(values: Array, at_most: Fraction, base: int = 2) -> Fraction:
    """The least power of `base` from 1 up that makes `values` integers, or else `at_most`."""

    def is_integer(part: Array, scale: Fraction) -> bool:
        scaled = part * float(scale)
        return bool(((scaled == np.rint(scaled)) & np.isfinite(scaled)).all())

    scale, flat = Fraction(1), values.reshape(-1)
    for part in (flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK)):
        if not is_integer(part, at_most):
            return at_most
        while scale < at_most and not is_integer(part, scale):
            scale *= base
        if scale >= at_most:
            break
    return min(scale, at_most)


def encoding_of(value: Value, scale: Fraction) -> Encoding:
    """The encoding of a port that holds the value at `scale`, with its columns' factors."""
    if value.factors is None:
        return Encoding(int(scale)) if 1 <= scale < 2**63 else Encoding.of([scale])
    axis = int(np.argmax(value.factors.shape or (1,))) - max(value.factors.ndim, 1)
    return Encoding.of(value.factors.ravel() * float(scale), axis)


def scaled(values: Array, scale: Fraction, layer: str) -> Tensor:
    """A constant at `scale`, rounded to nearest."""
    ends = np.array([values.min(), values.max()] if values.size else [0, 0])
    if not peak_of(ends) * float(scale) < 2**63:
        raise NoRoomError(f"A constant of node '{layer}' does not fit in int64 at its scale.")
    interval = Interval.of(_integers(ends, scale, np.int64))
    integers = _integers(values, scale, narrow.type_for(interval, values.size))
    return Tensor(values.shape, interval, value=integers, scale=scale, layer=layer)


def _integers(values: Array, scale: Fraction, dtype: DTypeLike) -> Ints:
    """Rounded a block at a time, since a large temporary array costs more than the arithmetic."""
    if values.dtype.kind == "i" and scale.denominator == 1 and scale < 2**63:
        return np.asarray(values * int(scale), dtype)
    flat, result = values.reshape(-1), np.empty(values.size, dtype)
    for start in range(0, values.size, _BLOCK):
        result[start : start + _BLOCK] = np.rint(flat[start : start + _BLOCK] * float(scale))
    return result.reshape(values.shape)


def follow(op: Op, x: Tensor, *others: Tensor, scale: Fraction | None = None) -> Tensor:
    """Apply `op` within x's layer, at x's scale unless another is given."""
    result = apply(op, x, *others, scale=scale or x.scale, layer=x.layer)
    result.source = x.source
    return result


def convert(x: Tensor, scale: Fraction, *, into_bias: bool = False) -> Tensor:
    """x at another scale: exact if that is finer, else rounded to nearest.

    With `into_bias`, x has no other reader, so its own bias may carry the rounding.
    """
    if scale == x.scale:
        return x
    if scale > x.scale:
        return follow(ops.Mul(), x, _integer(int(scale / x.scale), x), scale=scale)
    divisor = int(x.scale / scale)
    if divisor >= 2**63 and x.interval.peak < 2**62:
        return follow(ops.Mul(), x, constant(0), scale=scale)
    half = _integer(divisor, x).interval.high // 2
    if into_bias and isinstance(x.op, ops.Conv | ops.MatMul):
        a, b, bias = x.operands
        if bias.value is not None and bias.interval + Interval(half, half) in INT64:
            shifted = replace(constant(bias.value + half), scale=bias.scale, layer=bias.layer)
            rounded = apply(x.op, a, b, shifted, scale=x.scale, layer=x.layer)
            rounded.source = x.source
            return follow(ops.Rescale(divisor), rounded, scale=scale)
    return follow(ops.Rescale(divisor), follow(ops.Add(), x, constant(half)), scale=scale)


def check(
    x: Tensor, bounds: Interval, headroom: float | None = None, peak: float | None = None
) -> Tensor:
    """x, checked to lie in `bounds`."""
    subject = x.source or x.layer
    both = x.interval & bounds
    if both.low > both.high:
        raise ModelError(
            f"No value of '{subject}' can lie in the range that node '{x.layer}' needs.",
            "Check the model, and that the data or --input-range suit it.",
        )
    return follow(ops.RangeCheck(bounds & INT64, subject, headroom, peak), x)


def _integer(value: int, beside: Tensor) -> Tensor:
    if value >= 2**63:
        raise NoRoomError(f"Node '{beside.layer}' needs a change of scale beyond int64.")
    return constant(value)
