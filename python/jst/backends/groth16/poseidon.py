"""The scalar field of BN254, with Poseidon at width 17 as in circomlib.

Poseidon (Grassi, Khovratovich, Rechberger, Roy and Schofnegger, 2021) repeats three steps: add
constants, raise to the fifth power, and mix by a matrix. Most rounds raise one element only.
numpy loads only for the constraints, so that verifying stays quick.
"""

import struct
from collections.abc import Sequence
from functools import cache
from itertools import islice
from operator import mul
from typing import TYPE_CHECKING

from jst.backends.grain import grain
from jst.circuit.field import Field, Sponge

if TYPE_CHECKING:
    from jst.circuit.builder import Wire
    from jst.tensors import Array

PRIME = 21888242871839275222246405745257275088548364400416034343698204186575808495617
WIDTH = 17
FULL_ROUNDS = 8
PARTIAL_ROUNDS = 68
PARTIAL = range(FULL_ROUNDS // 2, FULL_ROUNDS // 2 + PARTIAL_ROUNDS)
"""The rounds in which only the first element passes the S-box."""

Matrix = list[list[int]]


def encode_elements(elements: Sequence[int]) -> bytes:
    """Integers as an array of field elements."""
    body = b"".join((int(element) % PRIME).to_bytes(32, "little") for element in elements)
    return struct.pack("<II", len(elements), 32) + body


@cache
def constants() -> tuple[Matrix, Matrix]:
    """The constants of each round, and the mixing matrix."""
    numbers = grain(PRIME.bit_length(), WIDTH, FULL_ROUNDS, PARTIAL_ROUNDS)
    reduced = (number for number in numbers if number < PRIME)
    rounds = [list(islice(reduced, WIDTH)) for _ in range(FULL_ROUNDS + PARTIAL_ROUNDS)]
    xs, ys = list(islice(numbers, WIDTH)), list(islice(numbers, WIDTH))
    return rounds, [[pow(x + y, -1, PRIME) for y in ys] for x in xs]


def permute(state: Sequence[int]) -> list[int]:
    """The permutation of WIDTH elements."""
    rounds, matrix = constants()
    for number, added in enumerate(rounds):
        state = [x + c for x, c in zip(state, added, strict=True)]
        boxed = 1 if number in PARTIAL else WIDTH
        state[:boxed] = [pow(x, 5, PRIME) for x in state[:boxed]]
        state = [sum(map(mul, row, state)) % PRIME for row in matrix]
    return list(state)


class Poseidon(Sponge):
    """Element 0 of the state is the capacity, and a block overwrites the rest.

    The digest is element 1 of the last state.
    """

    rate, size, hint = WIDTH - 1, 1, "sponge/1"

    def start(self, length: int) -> list[int]:
        return [int.from_bytes(b"jst digest 1") << 64 | length]

    def step(self, capacity: Sequence[int], block: Sequence[int]) -> list[int]:
        return permute([*capacity, *block])[:2]

    def constrain(self, capacities: "Wire", blocks: "Wire") -> "Wire":
        """Three products for each S-box."""
        builder = blocks.builder
        known = [builder.concatenate([capacities, blocks], 1)]
        *rounds, (last, _) = _affine_maps()
        for number, (matrix, offset) in enumerate(rounds):
            x = builder.concatenate(known, 1) @ matrix + offset
            square = x * x
            boxed = square * square * x
            known = [*known, boxed] if number in PARTIAL else [boxed]
        return known[0] @ last


@cache
def _affine_maps() -> list[tuple["Array", "Array"]]:
    """For each round, and then the result: its S-box inputs in terms of earlier S-box outputs.

    Composing the linear layers here keeps the partial rounds to one short expression each.
    """
    import numpy as np

    from jst.circuit import integers

    def reduced(values: "Array") -> "Array":
        return integers.reduced(integers.array(values), PRIME)

    rounds, mixing = (reduced(integers.array(part)) for part in constants())
    identity = np.eye(WIDTH, dtype=np.int64)
    state, offset, maps = identity, identity[0] * 0, []
    for number, added in enumerate(rounds):
        offset = reduced(integers.add(offset, added))
        boxes = 1 if number in PARTIAL else WIDTH
        maps.append((state[:, :boxes], offset[:boxes]))
        if number in PARTIAL:
            untouched = 1 - identity[0]
            state = reduced(np.vstack([state * untouched, identity[0]]) @ mixing.T)
            offset = reduced((offset * untouched) @ mixing.T)
        else:
            state, offset = mixing.T, identity[0] * 0
    return [*maps, (state[:, :2], offset[:2])]


BN254 = Field(PRIME, Poseidon())
