"""What pieces and links cost, from running the real gadgets on them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from jst.backends.groth16.estimate import Sizes, sizes_of
from jst.backends.groth16.flatten import flatten
from jst.backends.groth16.lower import lower
from jst.backends.groth16.sketch import CONSTRAINT, Sketch
from jst.circuit import poseidon
from jst.circuit.builder import Builder
from jst.circuit.compile import Subject, constrain
from jst.circuit.gadgets.digest import sponge
from jst.circuit.gadgets.ranges import Bounded
from jst.circuit.layout import Section
from jst.int64.graph import Tensor
from jst.int64.interval import Interval
from jst.slicing.elements import is_bare
from jst.slicing.pieces import Part, Piece


class Prices:
    """The sizes of `pieces`, row by row, in slices that each hold about `share` of them."""

    def __init__(self, pieces: Sequence[Piece], share: float = 1.0) -> None:
        builder = Builder()
        constrain(
            builder, _apart(pieces), lambda x: Bounded(builder.private("", x.shape), x.interval)
        )
        self._sketch = Sketch(builder.finish(), share)
        self.shared = self._sketch.shared
        rows = [self._sketch.layers[str(number)] for number in range(len(pieces))]
        self.pieces: Sizes = np.array(rows).reshape(-1, 4)

    def checks(self, interval: Interval) -> int:
        """The lookups that hold one value to `interval`."""
        return self._sketch.checks(interval.high - interval.low + 1)

    def whole(self, subject: Subject) -> Sizes:
        """The sizes of a circuit that holds all the pieces, and so needs no links."""
        bare = [x for x in subject.graph.tensors if is_bare(x)]
        total = self.shared + self.pieces.sum(0) + Sketch.checked(2 * sum(x.size for x in bare))
        for section in subject.layout.sections:
            total += sum(each.count for each in section.tensors) * stating(section)
        return np.asarray(total)


@cache
def hashing() -> Sizes:
    """The sizes of absorbing one field element."""
    builder = Builder()
    builder.public("", sponge(builder.private("", (poseidon.RATE,))))
    return sizes_of(flatten(lower(builder.finish()))) / poseidon.RATE


def stating(section: Section) -> Sizes:
    """The sizes of stating one field element of a section."""
    if section.visibility == "hashed":
        return hashing()
    return CONSTRAINT if section.visibility == "public" else np.zeros(4)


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
