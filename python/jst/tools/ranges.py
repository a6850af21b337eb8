"""The range of values that each tensor takes, gathered sample by sample."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from jst import progress
from jst.data.values import is_text
from jst.tensors import Array, Sample, Shape


@dataclass(frozen=True)
class Range:
    """A tensor's least and greatest value, and its shape in the first sample.

    Both ends are NaN once any value was NaN, and 0 for a tensor that was always empty.
    """

    low: float
    high: float
    shape: Shape

    @property
    def peak(self) -> float:
        """The largest magnitude."""
        return max(abs(self.low), abs(self.high))


def collect_ranges(
    run: Callable[[Sample], Mapping[str, Array]], samples: Collection[Sample]
) -> dict[str, Range]:
    """The ranges of the inputs and of every tensor that `run` returns, but for text and lists."""
    ranges: dict[str, Range] = {}
    for sample in progress.track(samples, "Calibrating"):
        for name, tensor in {**sample, **run(sample)}.items():
            if isinstance(tensor, np.ndarray | np.generic) and not is_text(tensor.dtype):
                seen = ranges.get(name, Range(math.inf, -math.inf, tensor.shape))
                ranges[name] = _widened(seen, tensor) if tensor.size else seen
    return {name: Range(0.0, 0.0, x.shape) if x.low > x.high else x for name, x in ranges.items()}


def _widened(seen: Range, tensor: Array) -> Range:
    """Unlike Python's min and max, numpy's keep a NaN."""
    with np.errstate(invalid="ignore"):
        low, high = float(tensor.min()), float(tensor.max())
    return Range(float(np.minimum(seen.low, low)), float(np.maximum(seen.high, high)), seen.shape)
