"""From real inputs to int64."""

import numpy as np
from numpy.typing import ArrayLike

from jst_ops.limbs import Array

NO_VALUE = -(2**63)
"""The lowest int64 stands for an input that has no int64 form. No range check admits it."""


def scale_reals(x: Array, scale: ArrayLike) -> Array:
    """round-half-even(x × scale) in float64; NO_VALUE for NaN, infinity and too large a value."""
    with np.errstate(all="ignore"):
        scaled = np.rint(x.astype(np.float64) * np.asarray(scale, np.float64))
        return np.where(np.abs(scaled) < 2.0**63, scaled, NO_VALUE).astype(np.int64)


def ordinals(x: Array, bits: int) -> Array:
    """How many floats of that width lie from zero up to x, negated for a negative x.

    NaN gets one more than the largest float, and infinity gets NO_VALUE.
    """
    with np.errstate(all="ignore"):
        x = np.asarray(x.astype(f"float{bits}"))
        size = np.where(np.isnan(x), np.inf, np.abs(x)).astype(x.dtype)
        counts = size.view(f"int{bits}").astype(np.int64)
        return np.where(np.isinf(x), NO_VALUE, np.where(x < 0, -counts, counts))


def scale_integers(x: Array, scale: int) -> Array:
    """x × scale exactly; NO_VALUE for too large a value."""
    limit = (2**63 - 1) // scale
    fits = (x >= -limit) & (x <= limit)
    return np.where(fits, np.where(fits, x, 0).astype(np.int64) * scale, NO_VALUE)
