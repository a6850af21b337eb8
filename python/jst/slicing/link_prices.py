"""What the links of a slice would cost, wherever it starts and ends."""

from typing import NamedTuple

import numpy as np

from jst.backends.costs import Sizes
from jst.slicing.elements import Elements, is_supplied
from jst.slicing.links import slot_bits
from jst.slicing.order import NOBODY, Order
from jst.slicing.prices import Prices
from jst.tensors import Array, Ints

_PARTS = 1 << 16
"""A value's share of a field element is counted in these parts."""


class _Handovers(NamedTuple):
    """Groups of values that the step `reader` reads, which `owner` made and `previous` last had.

    A group fills so many `parts` of field elements, and takes so many `lookups` to check.
    """

    owner: Ints
    previous: Ints
    reader: Ints
    parts: Ints
    lookups: Ints


class LinkPrices:
    """`supplied` is, for each step, the sizes of checking the inputs and weights that it owns."""

    def __init__(self, order: Order, elements: Elements, prices: Prices) -> None:
        self._steps, self._prices = len(order.steps), prices
        slots = [prices.field.element_bits // slot_bits(x) for x in elements.intervals]
        parts = elements.spread([_PARTS // count for count in slots])
        lookups = elements.spread([prices.checks(interval) for interval in elements.intervals])
        self._handovers = _handovers(order, parts, lookups)
        owned = elements.spread(list(map(is_supplied, elements.origins))) & (order.owner != NOBODY)
        self.supplied = prices.costs.checked(_sums(order.owner[owned], lookups[owned], self._steps))

    def starting_at(self, start: int) -> Sizes:
        """The sizes of the links of a slice that begins at `start`, for each end.

        It receives a group if it has the reader but not the previous step. It sends a group if it
        has the owner and the previous step, but not the reader. So no value counts twice.
        """
        owner, previous, reader, parts, lookups = self._handovers
        from_earlier, made_here = (previous < start) & (reader >= start), owner >= start
        received = self._before_each_end(reader, parts, from_earlier)
        held = self._before_each_end(previous, parts, made_here)
        read_here = self._before_each_end(reader, parts, made_here)
        checked = self._prices.costs.checked(self._before_each_end(reader, lookups, from_earlier))
        return self._prices.hashing(received + held - read_here, _PARTS) + checked

    def _before_each_end(self, steps: Ints, amounts: Ints, chosen: Array) -> Ints:
        """For each end, the total of the chosen groups whose step lies before it."""
        return np.cumsum(_sums(steps[chosen] + 1, amounts[chosen], self._steps + 1))


def _handovers(order: Order, parts: Ints, lookups: Ints) -> _Handovers:
    steps, previous, found = len(order.steps), order.owner.copy(), []
    for reader, ids in enumerate(order.reads):
        pairs, group = np.unique(order.owner[ids] * steps + previous[ids], return_inverse=True)
        found.append(
            _Handovers(
                owner=pairs // steps,
                previous=pairs % steps,
                reader=np.full(len(pairs), reader),
                parts=_sums(group, parts[ids], len(pairs)),
                lookups=_sums(group, lookups[ids], len(pairs)),
            )
        )
        previous[ids] = reader
    return _Handovers(*map(np.concatenate, zip(*found, strict=True)))


def _sums(places: Ints, amounts: Ints, count: int) -> Ints:
    """The `amounts` added up by their `places`."""
    sums = np.zeros(count, np.int64)
    np.add.at(sums, places, amounts)
    return sums
