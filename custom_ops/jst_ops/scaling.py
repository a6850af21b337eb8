"""From real inputs to int64."""

import numpy as np

from jst_ops.limbs import Array

NO_VALUE = -(2**63)
"""The lowest int64 stands for an input that has no int64 form. No range check admits it."""


def scale_reals(x: Array, scale: int) -> Array:
    """round-half-even(x × scale) in float64; NO_VALUE for NaN, infinity and too large a value."""
    with np.errstate(all="ignore"):
        scaled = np.rint(x.astype(np.float64) * float(scale))
        return np.where(np.abs(scaled) < 2.0**63, scaled, NO_VALUE).astype(np.int64)


def scale_integers(x: Array, scale: int) -> Array:
    """x × scale exactly; NO_VALUE for too large a value."""
    limit = (2**63 - 1) // scale
    fits = (x >= -limit) & (x <= limit)
    return np.where(fits, np.where(fits, x, 0).astype(np.int64) * scale, NO_VALUE)
