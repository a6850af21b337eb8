"""Links: the values that one slice makes and later ones read, under a digest that all state."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jst.int64.interval import Interval
from jst.slicing.chunks import Chunk
from jst.slicing.order import Order, distinct
from jst.tensors import Ints

_NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Link:
    """Values by their rising `ids`, or the sponge's capacity in the section that it `carries`."""

    sender: int
    receivers: tuple[int, ...]
    ids: Ints
    carries: str | None = None


def find_links(order: Order, ends: Sequence[int]) -> list[Link]:
    """All that crosses. Each slice but the first receives a link, so a proof holds together."""
    links = _value_links(order, ends)
    holders: dict[str, int] = {}
    for time, step in enumerate(order.steps):
        if isinstance(step, Chunk) and step.message.hashed:
            key, here = step.message.section.key, int(np.searchsorted(ends, time, "right"))
            if holders.get(key, here) != here:
                links.append(Link(holders[key], (here,), _NOTHING, key))
            holders[key] = here
    alone = set(range(1, len(ends))).difference(*(link.receivers for link in links))
    return links + [Link(number - 1, (number,), _NOTHING) for number in sorted(alone)]


def slot_bits(interval: Interval) -> int:
    """The narrowest slot for a value of `interval`. It is never cut into limbs."""
    return max((interval.high - interval.low).bit_length(), 1)


def _value_links(order: Order, ends: Sequence[int]) -> list[Link]:
    """One link for each sender and set of receivers, so that a sender hashes a value only once."""
    parties: list[tuple[int, ...]] = [(number,) for number in range(len(ends) + 1)]
    party = np.searchsorted(ends, order.owner, "right")
    for number, (start, end) in enumerate(pairwise([0, *ends])):
        ids = distinct(np.concatenate(order.reads[start:end]))
        ids = ids[order.owner[ids] < start]
        old, group = np.unique(party[ids], return_inverse=True)
        party[ids] = len(parties) + group
        parties += [(*parties[each], number) for each in old]
    crossing = np.flatnonzero(party > len(ends))
    crossing = crossing[np.argsort(party[crossing], kind="stable")]
    used, firsts = np.unique(party[crossing], return_index=True)
    groups = zip(used, np.split(crossing, firsts[1:]), strict=False)
    return [Link(parties[each][0], parties[each][1:], ids) for each, ids in groups]
