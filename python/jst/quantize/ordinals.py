"""Inputs that enter the model exactly, as ordinals: see `Encoding.ordinal`."""

from typing import Any

import numpy as np

from jst.encoding import NAN_ORDINAL
from jst.tensors import Array, Ints, Reals
from jst_ops.scaling import ordinals


def width_of(dtype: np.dtype[Any]) -> int:
    """The width of the floats that count a type's ordinals. float32 holds the narrower ones."""
    return 64 if dtype == np.float64 else 32


def floats_at(counts: Ints, bits: int) -> Array:
    """The floats with these ordinals. One past the largest float is infinity."""
    sizes = np.abs(counts).astype(f"int{bits}").view(f"float{bits}")
    return np.where(counts < 0, -sizes, sizes)


def first_ordinal(bounds: Reals, bits: int) -> Ints:
    """The ordinal of the least finite float that reaches each bound, or else `NAN_ORDINAL`."""
    top = NAN_ORDINAL[bits]
    largest = float(np.finfo(f"float{bits}").max)
    nearest = ordinals(np.clip(bounds, -largest, largest), bits)
    return np.asarray(np.minimum(nearest + (floats_at(nearest, bits) < bounds), top))
