"""From an output's integers to the reals or words that they stand for, as arrays."""

import numpy as np

from jst.encoding import EXACT_IN_FLOAT, Encoding
from jst.errors import FormatError
from jst.tensors import Array, Ints, Reals

Scale = float | Reals
"""One number, or an array that broadcasts against its tensor."""


def scale_of(encoding: Encoding) -> Scale:
    """The encoding's scale, ready to divide by."""
    scale = encoding.scale
    return np.array(encoding.broadcast_scale, np.float64) if isinstance(scale, tuple) else scale


def decode(values: Ints, encoding: Encoding) -> Array:
    """An output as float64 or as unicode. Samples may be stacked on leading axes."""
    values = np.asarray(values)
    if encoding == Encoding() and np.abs(values).max(initial=0) > EXACT_IN_FLOAT:
        return values
    if not encoding.words:
        return np.asarray(values / np.asarray(encoding.broadcast_scale, np.float64))
    if ((values < 0) | (values >= len(encoding.words))).any():
        raise FormatError("An output holds a number that stands for none of its words.")
    return np.asarray(np.array(encoding.words)[values])
