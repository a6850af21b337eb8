"""Chunks: runs of the field elements that a section publishes or hashes.

A section's message is that of `Section.digest`, or if it is public just its packed tensors. So a
statement, digests included, is the same however its circuit is cut.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jst.circuit.layout import Section
from jst.circuit.packing import Packing
from jst.int64.graph import Tensor
from jst.slicing.elements import Elements
from jst.tensors import Array, Ints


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
