"""The order in which pieces and chunks are proved. A slice is a stretch of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from jst.circuit.subject import Subject
from jst.int64.graph import walk
from jst.slicing.chunks import Chunk, Message
from jst.slicing.elements import Elements
from jst.slicing.pieces import Piece
from jst.slicing.tiles import Tiling
from jst.tensors import Ints

Step = Piece | Chunk
NOBODY = np.iinfo(np.int32).max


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
