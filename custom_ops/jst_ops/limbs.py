"""Exact int64 sums of products on float64 BLAS."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bilinear = Callable[[Array, Array], Array]

SAFE = 2**62
"""Two magnitudes below this add up within int64."""

EXACT_BITS = 53
"""float64 holds every integer of this many bits."""


def peak(x: Array) -> int:
    """The largest magnitude in an integer array."""
    return max(-int(x.min()), int(x.max())) if x.size else 0


def exactly(product: Bilinear, a: Array, b: Array, terms: int, *, wrap: bool) -> Array:
    """`product(a, b)`, where each result sums at most `terms` products.

    `product` works in float64 and returns int64. That is exact, in any order of summation, while
    the absolute products add up to at most 2^53; larger operands are cut into limbs for which
    they do. Results that might reach 2^62 come modulo 2^64 with `wrap`, else as Python's integers.
    """
    peak_a, peak_b = peak(a), peak(b)
    bound = peak_a * peak_b * terms
    if bound <= 1 << EXACT_BITS:
        return product(a, b)
    bits_a, bits_b = peak_a.bit_length(), peak_b.bit_length()
    room = EXACT_BITS - (terms - 1).bit_length()
    width = min(range(1, room), key=lambda w: -(-bits_a // w) * -(-bits_b // (room - w)))
    dtype = np.int64 if wrap or bound < SAFE else object
    limbs_b = split(b, bits_b, room - width)
    parts = (
        product(limb_a, limb_b).astype(dtype, copy=False) << (shift_a + shift_b)
        for shift_a, limb_a in split(a, bits_a, width)
        for shift_b, limb_b in limbs_b
    )
    total: Array = next(parts)
    for part in parts:
        total += part
    return total


def split(x: Array, bits: int, width: int) -> list[tuple[int, Array]]:
    """(shift, limb) with Σ limb × 2^shift = x and |limb| ≤ 2^width. The last has the sign."""
    *lower, top = range(0, bits, width)
    limbs = [(shift, (x >> shift) & ((1 << width) - 1)) for shift in lower]
    return [*limbs, (top, x >> top if top else x)]
