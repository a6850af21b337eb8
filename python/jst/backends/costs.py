"""The sizes by which backends price a circuit."""

import numpy as np

from jst.tensors import Ints

Sizes = Ints
"""On the last axis, the quantities that a backend's work follows. They add up over a program."""

_POWERS_OF_TWO = 1 << np.arange(63)


def padded(counts: Ints) -> Ints:
    """Each count, rounded up to a power of two."""
    return _POWERS_OF_TWO[np.searchsorted(_POWERS_OF_TWO, counts)]
