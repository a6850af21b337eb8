"""The order in which pieces and chunks are proved. A slice is a stretch of it.

A chunk is a run of the field elements that a section publishes or hashes. The section's message is
that of `Section.digest`, or if it is public just its packed tensors. So a statement, digests
included, is the same however its circuit is cut. A link holds the values that one slice makes and
later ones read, under a digest that all of them state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from jst.circuit.layout import Section
from jst.circuit.packing import Packing
from jst.circuit.subject import Subject
from jst.int64.graph import Tensor, walk
from jst.int64.interval import Interval
from jst.slicing.tiles import Elements, Piece, Tiling
from jst.tensors import Array, Ints

NOBODY = np.iinfo(np.int32).max
_NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Portion:
    """What a chunk holds of one tensor: any of its `header`, then values under `packing`."""

    header: list[int]
    packing: Packing
    ids: Ints


@dataclass(frozen=True, eq=False)
class Message:
    """A section that is not private, and the numbers of its tensors' values."""

    section: Section
    ids: list[Ints]

    @classmethod
    def of(cls, section: Section, tensors: list[Tensor], elements: Elements) -> "Message":
        """The message of `tensors`."""
        return cls(section, [elements.ids[tensor].ravel() for tensor in tensors])

    @property
    def hashed(self) -> bool:
        """Whether it begins with a salt, and each tensor with a header."""
        return self.section.visibility == "hashed"

    @property
    def salt(self) -> int:
        """The number of elements that its salt takes."""
        return self.section.field.sponge.size if self.hashed else 0

    def header(self, packing: Packing) -> list[int]:
        """What comes before a tensor's values."""
        return packing.header if self.hashed else []

    @property
    def length(self) -> int:
        """The number of field elements."""
        return self.salt + sum(len(self.header(x)) + x.count for x in self.section.tensors)

    def chunks(self, ready: Array, most: int) -> Iterator[tuple[int, "Chunk"]]:
        """Chunks of whole blocks and about `most` elements, each with the time when it is due.

        That is when the last of its values is `ready`, and the chunk before it is done.
        """
        block = self.section.field.sponge.rate if self.hashed else 1
        times = [np.full(self.salt, -1)]
        for packing, ids in zip(self.section.tensors, self.ids, strict=True):
            times += [
                np.full(len(self.header(packing)), -1),
                _latest(ready[ids], packing.in_limbs.slots),
            ]
        due = np.maximum.accumulate(_latest(np.concatenate(times), block))
        whens, firsts = np.unique(due, return_index=True)
        edges = [*(firsts * block).tolist(), self.length]
        step = max(most // block, 1) * block
        for when, first, last in zip(whens.tolist(), edges, edges[1:], strict=False):
            for start in range(first, last, step):
                yield when, Chunk(self, start, min(start + step, last))


@dataclass(frozen=True, eq=False)
class Chunk:
    """The field elements of a message from `start` to `stop`."""

    message: Message
    start: int
    stop: int

    def portions(self) -> Iterator[Portion]:
        """What it holds, in order. The salt, if it starts at 0, comes before."""
        message = self.message
        position = message.salt
        for packing, ids in zip(message.section.tensors, message.ids, strict=True):
            numbered = enumerate(message.header(packing), position)
            header = [element for place, element in numbered if self.start <= place < self.stop]
            position += len(message.header(packing))
            first, last = (
                max(end - position, 0) * packing.in_limbs.slots for end in (self.start, self.stop)
            )
            if (held := ids[first:last]).size or header:
                yield Portion(header, replace(packing.in_limbs, shape=held.shape), held)
            position += packing.count


def _latest(times: Array, group: int) -> Array:
    padded = np.pad(times, (0, -times.size % group), constant_values=-1)
    return np.asarray(padded.reshape(-1, group).max(1))


Step = Piece | Chunk


class Order:
    """Depth first, so that a tile goes through all the layers that it can before the next begins.

    Every piece is among the `steps`, read or not, so no range check is lost. `reads` holds the
    values that each step needs, but for constants, which every slice can have. A value's `owner`
    is the step that makes it, or for an input or a weight the first that reads it.
    """

    def __init__(self, subject: Subject, elements: Elements, tiling: Tiling, chunk: int) -> None:
        self._elements = elements
        self._variable = elements.spread([origin.value is None for origin in elements.origins])
        reads: dict[Step, Ints] = {piece: self._reads(piece) for piece in tiling.pieces}
        self.steps: list[Step] = list(_depth_first(tiling, list(reads.values())))
        ready = self._owners([reads[step] for step in self.steps])
        ready[ready == NOBODY] = -1
        timed = list(enumerate(self.steps))
        for section in subject.layout.sections:
            if section.visibility in ("public", "hashed"):
                message = Message.of(section, subject.members[section.key], elements)
                timed += message.chunks(ready, chunk)
        self.steps = [step for _, step in sorted(timed, key=lambda pair: pair[0])]
        self.reads = [reads[step] if step in reads else self._reads(step) for step in self.steps]
        self.owner = self._owners(self.reads)

    def _reads(self, step: Step) -> Ints:
        ids = np.concatenate(
            [np.zeros(0, np.int64), *(x.ravel() for x in read(step, self._elements))]
        )
        return distinct(ids[self._variable[ids]])

    def _owners(self, reads: list[Ints]) -> Ints:
        owner = np.full(self._elements.count, NOBODY)
        for time, step in reversed(list(enumerate(self.steps))):
            owner[reads[time]] = time
            if isinstance(step, Piece):
                owner[step.makes.of(self._elements.ids[step.makes.tensor])] = time
        return owner


def read(step: Step, elements: Elements) -> Iterator[Ints]:
    """The numbers of what a step reads, but for operands that are plain constants."""
    if isinstance(step, Chunk):
        return (portion.ids for portion in step.portions())
    return (x.of(elements.ids[x.tensor]) for x in step.reads if x.tensor.value is None)


def distinct(ids: Ints) -> Ints:
    """`np.unique`, quick for numbers that mostly rise already."""
    ids = np.sort(ids, kind="stable")
    return ids[np.diff(ids, prepend=-1) > 0]


@dataclass(eq=False)
class _Node:
    piece: Piece
    operands: list["_Node"] = field(default_factory=list)


def _depth_first(tiling: Tiling, reads: list[Ints]) -> Iterator[Piece]:
    """The longest branch comes first, so that a skip connection waits in its narrow form."""
    nodes = [_Node(piece) for piece in tiling.pieces]
    for node, ids in zip(nodes, reads, strict=True):
        makers = np.unique(tiling.maker[ids])
        longest_first = sorted(makers[makers >= 0].tolist(), key=lambda i: -tiling.depth[i])
        node.operands = [nodes[i] for i in longest_first]
    wanted = {operand for node in nodes for operand in node.operands}
    return (node.piece for node in walk(node for node in nodes if node not in wanted))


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
