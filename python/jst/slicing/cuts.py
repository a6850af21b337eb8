"""Where slices end: the cheapest way through the order in which every slice fits."""

from dataclasses import dataclass

import numpy as np

from jst.backends.costs import Sizes
from jst.int64 import ops
from jst.slicing.elements import Elements, is_supplied
from jst.slicing.links import link_packing
from jst.slicing.order import NOBODY, Order, Step
from jst.slicing.passages import Passage
from jst.slicing.pieces import Piece
from jst.slicing.prices import Prices
from jst.tensors import Array, Reals

_MARGIN = 1.015
"""Keeps a slice that was priced just under a power of two from ending just over it."""
_SPARE_BLOCKS = 2
"""For the salts of links, and their last blocks, which are not full."""


@dataclass(frozen=True)
class Cuts:
    """The steps before which slices end, and the core-seconds of all. Without `ends`, none fit."""

    ends: list[int]
    effort: float


def choose_cuts(
    order: Order, elements: Elements, prices: Prices, work: Sizes, budget: float
) -> Cuts:
    """The cuts of least effort. Few values cross at those, and slices fill their FFT domains."""
    count, costs = len(order.steps), prices.costs
    crossings = _Crossings(order, elements, prices)
    done = np.cumsum(np.vstack([np.zeros_like(prices.shared), work + crossings.supplied]), axis=0)
    fixed = prices.shared + _SPARE_BLOCKS * prices.field.sponge.rate * prices.hashing
    allowed = np.array([*map(_may_cut, [None, *order.steps], order.steps), True])
    best, before = np.full(count + 1, np.inf), np.zeros(count + 1, np.int64)
    best[0] = 0
    for start in range(count):
        if best[start] == np.inf:
            continue
        sizes = (fixed + done - done[start] + crossings.after(start))[start + 1 :] * _MARGIN
        total = np.where(costs.memory(sizes) <= budget, best[start] + costs.effort(sizes), np.inf)
        better = start + 1 + np.flatnonzero((total < best[start + 1 :]) & allowed[start + 1 :])
        best[better], before[better] = total[better - start - 1], start
    ends = [count] if best[count] < np.inf else []
    while ends and before[ends[0]]:
        ends.insert(0, int(before[ends[0]]))
    return Cuts(ends, float(best[count]))


def step_sizes(order: Order, pieces: list[Piece], prices: Prices) -> Sizes:
    """The sizes of each step by itself."""
    priced = dict(zip(pieces, prices.pieces, strict=True))
    return np.array(
        [
            (step.stop - step.start) * prices.stating(step.message.section)
            if isinstance(step, Passage)
            else priced[step]
            for step in order.steps
        ]
    )


def _may_cut(before: Step | None, after: Step) -> bool:
    """A rescale, a range check and a Relu share their constraints, and only narrow a value."""
    if not (isinstance(before, Piece) and isinstance(after, Piece)):
        return True
    narrows = isinstance(after.op, ops.Rescale | ops.RangeCheck | ops.Relu)
    return not (narrows and after.reads == (before.makes,))


class _Crossings:
    """Values in groups: those with one owner, that a step reads and one step last held before it.

    A slice receives a group if it has the reader but not the last holder. It sends a group if it
    has the owner and the last holder, but not the reader. So no value counts twice.
    """

    def __init__(self, order: Order, elements: Elements, prices: Prices) -> None:
        self._count, self._prices = len(order.steps), prices
        packed = elements.spread(
            [1 / link_packing(x, 1, prices.field).slots for x in elements.intervals]
        )
        checks = elements.spread([prices.checks(x) for x in elements.intervals])
        holder, groups = order.owner.copy(), []
        for reader, ids in enumerate(order.reads):
            pairs, group = np.unique(order.owner[ids] * self._count + holder[ids], False, True)
            sums = (np.bincount(group, each[ids], len(pairs)) for each in (packed, checks))
            groups.append([*divmod(pairs, self._count), np.full(len(pairs), reader), *sums])
            holder[ids] = reader
        columns = map(np.concatenate, zip(*groups, strict=True))
        self._owner, self._holder, self._reader, self._packed, self._checks = columns
        supplied = elements.spread([is_supplied(x) for x in elements.origins]) & (
            order.owner != NOBODY
        )
        self.supplied = prices.costs.checked(
            np.bincount(order.owner[supplied], checks[supplied], self._count)
        )

    def after(self, start: int) -> Sizes:
        """The sizes of the links of a slice that begins at `start`, for each end."""
        received = (self._holder < start) & (self._reader >= start)
        sent = self._owner >= start
        checks = self._passed(self._reader, self._checks, received)
        packed = self._passed(self._reader, self._packed, received)
        packed += self._passed(self._holder, self._packed, sent)
        packed -= self._passed(self._reader, self._packed, sent)
        return packed[:, None] * self._prices.hashing + self._prices.costs.checked(checks)

    def _passed(self, steps: Array, weights: Reals, chosen: Array) -> Reals:
        """For each end, the weight of the chosen groups whose step lies before it."""
        return np.cumsum(
            np.bincount(steps[chosen] + 1, weights[chosen], self._count + 1), dtype=float
        )
