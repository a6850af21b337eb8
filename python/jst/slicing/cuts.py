"""Where slices end: the cheapest way through the order in which every slice fits."""

from dataclasses import dataclass

import numpy as np

from jst.backends.costs import Sizes
from jst.int64 import ops
from jst.slicing.chunks import Chunk
from jst.slicing.elements import Elements
from jst.slicing.link_prices import LinkPrices
from jst.slicing.order import Order, Step
from jst.slicing.pieces import Piece
from jst.slicing.prices import Prices

NO_WAY = 2**62
"""The effort where no cuts fit."""
_MARGIN_PER_THOUSAND = 15
"""Keeps a slice that was priced just under a power of two from ending just over it."""
_SPARE_BLOCKS = 2
"""For the salts of links, and their last blocks, which are not full."""


@dataclass(frozen=True)
class Cuts:
    """The steps before which slices end, and the effort of all. Without `ends`, none fit."""

    ends: list[int]
    effort: int


def choose_cuts(order: Order, elements: Elements, prices: Prices, work: Sizes, budget: int) -> Cuts:
    """The cuts of least effort. Few values cross at those, and slices fill their powers of two.

    `best[end]` is the least effort for the steps before `end`, and `before[end]` is where the last
    of those slices starts. Of equally cheap cuts, the one with the earliest start is kept.
    """
    count, costs = len(order.steps), prices.costs
    links = LinkPrices(order, elements, prices)
    done = np.cumsum(np.vstack([np.zeros_like(prices.shared), work + links.supplied]), axis=0)
    fixed = prices.shared + _SPARE_BLOCKS * prices.block
    allowed = np.array([*map(_may_cut, [None, *order.steps], order.steps), True])
    best, before = np.full(count + 1, NO_WAY), np.zeros(count + 1, np.int64)
    best[0] = 0
    for start in range(count):
        if best[start] == NO_WAY:
            continue
        ends = np.arange(start + 1, count + 1)
        sizes = fixed + done[ends] - done[start] + links.starting_at(start)[ends]
        sizes += sizes * _MARGIN_PER_THOUSAND // 1000
        total = best[start] + costs.effort(sizes)
        better = allowed[ends] & (costs.memory(sizes) <= budget) & (total < best[ends])
        best[ends[better]], before[ends[better]] = total[better], start
    chosen = [count] if best[count] < NO_WAY else []
    while chosen and before[chosen[0]]:
        chosen.insert(0, int(before[chosen[0]]))
    return Cuts(chosen, int(best[count]))


def step_sizes(order: Order, pieces: list[Piece], prices: Prices) -> Sizes:
    """The sizes of each step by itself."""
    priced = dict(zip(pieces, prices.pieces, strict=True))
    return np.array(
        [
            prices.stating(step.message.section, step.stop - step.start)
            if isinstance(step, Chunk)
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
