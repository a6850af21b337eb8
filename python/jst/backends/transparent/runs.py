"""A selection's indices as a few runs that repeat, which is how tensors are usually moved."""

import math
from collections.abc import Sequence

import numpy as np

from jst.tensors import Ints


def find_runs(indices: Ints, sizes: Sequence[int]) -> Ints:
    """Rows (source, start, length, step) that read `indices` of the joined sources of `sizes`.

    A row copies consecutive elements of one source. All rows are repeated until the result is
    full, each time a step further on.
    """
    if indices.size == 0:
        return np.zeros((0, 4), np.int64)
    starts = np.cumsum([0, *sizes[:-1]])
    sources = np.searchsorted(starts, indices, "right") - 1
    repeats = sorted({math.prod(indices.shape[:axis]) for axis in range(indices.ndim + 1)})
    options = (_repeated(sources.reshape(n, -1), indices.reshape(n, -1)) for n in repeats)
    runs = min((each for each in options if each is not None), key=len)
    runs[:, 1] -= starts[runs[:, 0]]
    return runs


def _repeated(sources: Ints, indices: Ints) -> Ints | None:
    """The runs of the first line, if each further line lies the same steps further on."""
    source, first = sources[0], indices[0]
    steps = indices[1] - first if len(indices) > 1 else np.zeros_like(first)
    if np.any(np.diff(indices, axis=0) != steps) or np.any(sources[-1] != source):
        return None
    breaks = (np.diff(first) != 1) | (np.diff(source) != 0) | (np.diff(steps) != 0)
    heads = np.flatnonzero(np.concatenate([[True], breaks]))
    lengths = np.diff(heads, append=len(first))
    return np.stack([source[heads], first[heads], lengths, steps[heads]], axis=1)
