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


class RangeCollector:
    """Accumulates ranges without keeping any tensor."""

    def __init__(self) -> None:
        self._seen: dict[str, Range] = {}

    def observe(self, tensors: Mapping[str, Array]) -> None:
        """Take in one sample's tensors; strings and sequences are passed over."""
        for name, tensor in tensors.items():
            if not isinstance(tensor, np.ndarray | np.generic) or is_text(tensor.dtype):
                continue
            seen = self._seen.setdefault(name, Range(math.inf, -math.inf, tensor.shape))
            if tensor.size == 0 or math.isnan(seen.low):
                continue
            with np.errstate(invalid="ignore"):
                low, high = float(tensor.min()), float(tensor.max())
            if math.isnan(low):
                self._seen[name] = Range(math.nan, math.nan, seen.shape)
            elif low < seen.low or high > seen.high:
                self._seen[name] = Range(min(low, seen.low), max(high, seen.high), seen.shape)

    @property
    def ranges(self) -> dict[str, Range]:
        """The ranges so far, by tensor name."""
        return {
            name: Range(0.0, 0.0, seen.shape) if seen.low > seen.high else seen
            for name, seen in self._seen.items()
        }


def collect_ranges(
    run: Callable[[Sample], Mapping[str, Array]], samples: Collection[Sample]
) -> dict[str, Range]:
    """The ranges of the inputs and of every tensor that `run` returns."""
    collector = RangeCollector()
    for sample in progress.track(samples, "Calibrating"):
        collector.observe({**sample, **run(sample)})
    return collector.ranges
