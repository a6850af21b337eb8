"""The tensors of one slice, and where in them each value lies."""

from dataclasses import dataclass

import numpy as np

from jst.circuit.gadgets.algebra import move
from jst.circuit.gadgets.registry import gadget
from jst.circuit.solve import gather
from jst.int64.graph import Tensor
from jst.int64.interval import Interval
from jst.int64.movement import Movement
from jst.slicing.elements import Elements
from jst.slicing.pieces import Part, Piece
from jst.tensors import Array, Ints, Shape


@dataclass(frozen=True, eq=False)
class Gather(Movement):
    """The operands flattened and joined, then read at `indices`."""

    indices: Ints

    def shape(self, *shapes: Shape) -> Shape:
        return self.indices.shape

    def evaluate(self, *operands: Array) -> Array:
        return gather(list(operands), self.indices)


gadget(Gather)(move)


class SliceGraph:
    """A growing list of `tensors`, operands first."""

    def __init__(self, elements: Elements) -> None:
        self.tensors: list[Tensor] = []
        self._elements = elements
        self._holder = np.full(elements.count, -1, np.int32)
        self._place = np.zeros(elements.count, np.int32)
        self._parts: dict[Part, Tensor] = {}

    def hold(self, tensor: Tensor, ids: Ints) -> Tensor:
        """Add a tensor that has the values `ids`."""
        self._holder[ids] = len(self.tensors)
        self._place[ids] = np.arange(ids.size).reshape(ids.shape)
        return self._add(tensor)

    def compute(self, piece: Piece) -> None:
        """Add a piece, whose operands are held."""
        tensor = piece.tensor(tuple(map(self._part, piece.reads)))
        ids = piece.makes.of(self._elements.ids[piece.makes.tensor])
        self._parts[piece.makes] = self.hold(tensor, ids)

    def gather(self, ids: Ints, interval: Interval, layer: str) -> Tensor:
        """Add a tensor of held values and constants, all of which lie in `interval`."""
        if not ids.size:
            return self._add(Tensor(ids.shape, interval, value=ids))
        for number, _ in self._elements.by_origin(np.unique(ids[self._holder[ids] < 0])):
            origin = self._elements.origins[number]
            assert origin.value is not None, "a value that is neither made here nor linked"
            self.hold(self._constant(Part(origin)), self._elements.ids[origin])
        holders, which = np.unique(self._holder[ids], return_inverse=True)
        operands = tuple(self.tensors[holder] for holder in holders)
        starts = np.cumsum([0, *(x.size for x in operands)])
        op = Gather(np.asarray(starts[which.reshape(ids.shape)] + self._place[ids]))
        return self._add(Tensor(ids.shape, interval, op, operands, layer=layer))

    def _part(self, part: Part) -> Tensor:
        if part not in self._parts:
            x = part.tensor
            self._parts[part] = (
                self.gather(part.of(self._elements.ids[x]), x.interval, x.layer)
                if x.value is None
                else self._add(self._constant(part))
            )
        return self._parts[part]

    def _constant(self, part: Part) -> Tensor:
        assert part.tensor.value is not None
        return Tensor(part.shape, part.tensor.interval, value=part.of(part.tensor.value))

    def _add(self, tensor: Tensor) -> Tensor:
        self.tensors.append(tensor)
        return tensor
