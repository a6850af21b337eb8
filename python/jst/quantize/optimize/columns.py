"""The size of each column or channel of a value, and the factors that even those sizes out."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from jst.data.sizes import DEAD
from jst.int64 import ops
from jst.quantize.calibration import trace_all
from jst.quantize.real import RealGraph, Value
from jst.tensors import Reals, Sample

ONE = np.ones(())
"""The factors of a value that is held as it is."""

_SMALL = 2**12  # a larger value is observed by channel, and not by element
_SLACK = 2  # a column's peak is less certain than a tensor's, so it stays this far below the top
_WORTHWHILE = 8  # no column is lifted unless one can be lifted this much
_ENOUGH_VALUES = 16
_OFF_CENTRE = 32
_FEW_FEATURES = 64


@dataclass
class Columns:
    """What calibration saw of a value, in arrays that broadcast to its shape."""

    low: Reals
    high: Reals
    nonzero: Reals
    """How many values other than zero."""

    @property
    def peaks(self) -> Reals:
        """The largest magnitudes."""
        return np.maximum(-self.low, self.high)

    def along(self, axis: int) -> "Columns":
        """The same, pooled over every other axis."""
        others = other_axes(self.low.ndim, axis)
        return Columns(
            self.low.min(others, keepdims=True),
            self.high.max(others, keepdims=True),
            self.nonzero.sum(others, keepdims=True),
        )

    def sizes(self) -> Reals:
        """The peaks, raised where few values were seen. A column of zeros may be a rare flag."""
        peaks = self.peaks
        unseen = np.clip(1, peaks.min(where=peaks > 0, initial=peaks.max()), peaks.max())
        doubt = np.maximum(_ENOUGH_VALUES / np.maximum(self.nonzero, 1), 1)
        return np.asarray(np.minimum(np.where(peaks > 0, peaks, unseen) * doubt, peaks.max()))

    def centres(self) -> Reals:
        """The middle of each column that lies far from zero for its spread, and 0 elsewhere."""
        spread = self.high - self.low
        far = (spread > 0) & (self.peaks > _OFF_CENTRE * spread) & (self.nonzero >= _ENOUGH_VALUES)
        return np.where(far, (self.low + self.high) / 2, 0.0)


def observe_columns(graph: RealGraph, samples: Collection[Sample]) -> dict[Value, Columns]:
    """The columns of every value that is not a constant."""
    seen: dict[Value, Columns] = {}
    for value, array in trace_all(graph, samples, "Calibrating"):
        own = () if value.size <= _SMALL else other_axes(value.rank, _channel_axis(value))
        low = high = array
        for axis in own:
            if value.shape[axis] > 1:
                low, high = low.min(axis + 1, keepdims=True), high.max(axis + 1, keepdims=True)
        nonzero = ((low != 0) | (high != 0)).sum(0) * (value.size / max(low[0].size, 1))
        low, high = low.min(0), high.max(0)
        if (before := seen.get(value)) is not None:
            low, high = np.minimum(low, before.low), np.maximum(high, before.high)
            nonzero = nonzero + before.nonzero
        seen[value] = Columns(*map(np.asarray, (low, high, nonzero)))
    return seen


def factors_for(sizes: Reals) -> Reals:
    """Powers of two, along the axis where sizes differ most, that lift columns near the largest."""
    best = ONE
    for axis in reversed(range(sizes.ndim)):
        columns = sizes.max(other_axes(sizes.ndim, axis), keepdims=True, initial=0)
        top = columns.max(initial=0)
        if top > 0:
            least = top * DEAD if sizes.ndim >= 3 and columns.size > _FEW_FEATURES else 0
            with np.errstate(over="ignore"):  # Infinite room is clipped below.
                room = top / (_SLACK * np.where(columns > least, columns, top))
            factors = np.exp2(np.floor(np.log2(room)).clip(0, 200))
            if factors.max() >= _WORTHWHILE and factors.max() > best.max():
                best = factors
    return best


def other_axes(rank: int, axis: int) -> tuple[int, ...]:
    """All the axes of that rank but one."""
    return tuple(each for each in range(rank) if each != axis % rank)


def _channel_axis(value: Value) -> int:
    if isinstance(value.op, ops.MatMul) or value.rank < 3:
        return -1
    if value.op is None:
        return 1 if 1 < value.shape[1] < value.shape[-1] else -1
    return 1 if isinstance(value.op, ops.Conv) or value.rank > 3 else -1
