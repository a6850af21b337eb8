"""What pieces and links cost, from running the real gadgets on them."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from jst.backends.costs import Costs, Sizes
from jst.circuit.builder import Builder
from jst.circuit.compile import constrain
from jst.circuit.field import Field
from jst.circuit.gadgets.digest import hash_message
from jst.circuit.gadgets.ranges import Bounded
from jst.circuit.layout import Section
from jst.circuit.subject import Subject
from jst.int64.graph import Tensor
from jst.int64.interval import Interval
from jst.slicing.elements import is_supplied
from jst.slicing.pieces import Part, Piece
from jst.tensors import Array


class Prices:
    """The sizes of `pieces`, row by row, in slices that each hold about `share` of them.

    `block` is the sizes of one block of the sponge.
    """

    def __init__(
        self, costs: Costs, field: Field, pieces: Sequence[Piece], share: Fraction = Fraction(1)
    ) -> None:
        self.costs, self.field = costs, field
        builder = Builder(field)
        constrain(
            builder,
            _apart(pieces),
            lambda x: Bounded(builder.private("", x.shape), x.interval),
            for_pricing=True,
        )
        self._sketch = costs.sketch(builder.finish(), share)
        self.shared = self._sketch.shared
        rows = [self._sketch.layers[str(number)] for number in range(len(pieces))]
        self.pieces: Sizes = np.array(rows, np.int64).reshape(-1, len(self.shared))
        block = Builder(field)
        block.public("", hash_message(block.private("", (field.sponge.rate,))))
        self.block = costs.sizes(block.finish())

    def checks(self, interval: Interval) -> int:
        """The lookups that hold one value to `interval`."""
        return self._sketch.checks(interval.high - interval.low + 1)

    def hashing(self, count: Array | int, per_element: int = 1) -> Sizes:
        """The sizes of hashing `count` parts, of which `per_element` fill a field element."""
        return np.multiply.outer(count, self.block) // (per_element * self.field.sponge.rate)

    def stating(self, section: Section, count: int) -> Sizes:
        """The sizes of stating so many field elements of a section."""
        if section.visibility == "hashed":
            return self.hashing(count)
        return self.costs.public * (count if section.visibility == "public" else 0)

    def unsliced(self, subject: Subject) -> Sizes:
        """The sizes of a circuit that holds all the pieces, and so needs no links."""
        supplied = sum(x.size for x in subject.tensors if is_supplied(x))
        total = self.shared + self.pieces.sum(0) + self.costs.checked(2 * supplied)
        for section in subject.layout.sections:
            total += self.stating(section, sum(each.count for each in section.tensors))
        return np.asarray(total)


def _apart(pieces: Sequence[Piece]) -> list[Tensor]:
    """The pieces, with their numbers as layers. Only one that is read whole is connected."""
    made: dict[Part, Tensor] = {}
    tensors = []
    for number, piece in enumerate(pieces):
        operands = {}
        for part in piece.reads:
            if part not in made and part not in operands:
                value = None if part.tensor.value is None else part.of(part.tensor.value)
                operands[part] = Tensor(part.shape, part.tensor.interval, value=value)
        tensor = piece.tensor(tuple(made.get(part) or operands[part] for part in piece.reads))
        made[piece.makes] = tensor = replace(tensor, layer=str(number))
        for operand in operands.values():
            operand.layer = tensor.layer
        tensors += [*operands.values(), tensor]
    return tensors
