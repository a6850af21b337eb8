"""An input that enters as ordinals. The model derives its real values, so the two cannot differ."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from jst.encoding import NAN_ORDINAL, Encoding
from jst.int64 import movement, ops
from jst.int64.graph import Port, Tensor, constant
from jst.int64.interval import INT64, Interval
from jst.quantize.ordinals import first_ordinal, width_of
from jst.quantize.planning import fixed
from jst.tensors import Array, Shape, TensorSpec

_MANTISSA = {32: 23, 64: 52}
_BIAS = {32: 127, 64: 1023}
_KEPT = _MANTISSA[32]
"""The bits of mantissa that arithmetic sees."""
_MOST_BITS = 61 - _KEPT - 1


def plan_ordinals(
    spec: TensorSpec, shape: Shape, missing: Array, input_range: tuple[float, float] | None
) -> tuple[Port, Tensor]:
    """The input's port, and its ordinals once checked. Only the `missing` places may be NaN."""
    name, bits = spec.name, width_of(spec.dtype)
    nan = NAN_ORDINAL[bits]
    low, high = 1 - nan, nan - 1
    if input_range is not None:
        low, high = _ordinals_of(input_range, spec.dtype, bits)
    raw = Tensor(shape, INT64, layer=name, source=name)
    x = fixed.check(raw, Interval(low, nan if missing.any() else high))
    if missing.any() and (high < nan - 1 or not missing.all()):
        stray = _between(x, np.full(x.size, high + 1), nan - missing.ravel())
        x = fixed.follow(ops.Add(), x, fixed.check(stray, Interval(0, 0)))
    spec = replace(spec, missing=bool(missing.any()))
    return Port(spec, Encoding(ordinal=bits), raw), x


def reals_of(port: Port, x: Tensor, plain: Port, wanted: Tensor) -> tuple[Port, Tensor]:
    """The ordinals x in fixed point, as the port `plain` and its check `wanted` have it. NaN is 0.

    An ordinal is an exponent followed by a mantissa. So scaling by a power of two adds to it, and
    the magnitude is a linear function of it for as long as the exponent stays: a small table.
    """
    assert wanted.op is not None
    bits = port.encoding.ordinal
    port = replace(port, encoding=replace(plain.encoding, ordinal=bits))
    nan = np.full(x.size, NAN_ORDINAL[bits])
    negative, positive = _between(x, -nan, nan * 0 - 1), _between(x, nan * 0 + 1, nan - 1)
    sign = fixed.follow(ops.Add(), positive, fixed.follow(ops.Mul(), negative, constant(-1)))
    size = fixed.follow(ops.Mul(), x, sign)
    if bits == 64:
        size = fixed.follow(ops.Rescale(2 ** (_MANTISSA[64] - _KEPT)), size)
    width = wanted.interval.peak.bit_length()
    dropped = max(width - _MOST_BITS, 0)
    fractions, exponents = np.frexp(np.asarray(port.scale, np.float64))
    exact = bool((fractions == 0.5).all())
    exponents = exponents.astype(np.int64) - exact - dropped
    size = fixed.follow(ops.Add(), size, constant((exponents - _BIAS[bits]) << _KEPT))
    size = fixed.follow(_powers(size.interval, width - dropped + 1), size)
    size = fixed.follow(ops.Rescale(2 ** (_KEPT + 1)), size)
    value = fixed.follow(ops.Mul(), size, sign)
    if dropped or not exact:  # one scale for all, which is too fine or no power of two
        ratio = Fraction(port.encoding.broadcast_scale) / Fraction(2) ** int(exponents.max())
        value = fixed.follow(ops.Mul(), value, constant(ratio.numerator))
        value = fixed.follow(ops.Rescale(ratio.denominator), value)
    value.scale = wanted.scale
    return port, fixed.follow(wanted.op, value)


def _powers(domain: Interval, count: int) -> ops.Piecewise:
    """From e × 2^23 + mantissa to 2^24 × (2^e × 1.mantissa + ½), for e from −1 to `count` − 1.

    Smaller values round to 0, and larger ones stay too large for the check that follows.
    """
    starts = [exponent << _KEPT for exponent in range(-1, count + 1)]
    edges = [min(domain.low, starts[0] - 1), *starts, max(domain.high, starts[-1]) + 1]
    slopes = [0, *(2**step for step in range(count + 1)), 0]
    values = [0, *(2 ** (step + _KEPT) + 2**_KEPT for step in range(count + 2))]
    return ops.Piecewise(*(np.array(part, np.int64) for part in (edges, values, slopes)))


def _ordinals_of(ends: tuple[float, float], dtype: np.dtype, bits: int) -> tuple[int, int]:
    """An end such as 0.1 is in range as the input's own type rounds it, too."""
    with np.errstate(over="ignore"):
        stored = np.array(ends).astype(dtype).astype(np.float64)
    low, high = np.minimum(ends, stored)[:1], np.maximum(ends, stored)[1:]
    return int(first_ordinal(low, bits)[0]), -int(first_ordinal(-high, bits)[0])


def _between(x: Tensor, low: Array, high: Array) -> Tensor:
    inside = fixed.follow(ops.Between(np.arange(x.size)), x, constant(low), constant(high))
    return fixed.follow(movement.Reshape(x.shape), inside)
