"""Shared compositions that scale rows to a norm of 1."""

import numpy as np

from jst.quantize.algebra import function, step
from jst.quantize.lowering.compare import absolute
from jst.quantize.lowering.sums import total
from jst.quantize.real import UnsupportedError, Value


def unit_length(x: Value, axis: int, p: int) -> Value:
    """x divided by its 1-norm or 2-norm along the axis. A row of zeros stays as it is."""
    if p not in (1, 2):
        raise UnsupportedError(f"p is {p}, and not 1 or 2")
    summed = total(absolute(x) if p == 1 else x * x, [axis])
    norm = summed if p == 1 else function(np.sqrt, summed)
    return x / (norm + step(-summed))
