"""The scalar field of BN254, with Poseidon at width 17 as in circomlib.

Only the standard library is used, so that verifying stays quick.
"""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from operator import mul
from typing import TYPE_CHECKING

from jst.backends.grain import grain
from jst.circuit.field import Field, Sponge

if TYPE_CHECKING:
    from jst.circuit.builder import Wire

PRIME = 21888242871839275222246405745257275088548364400416034343698204186575808495617
WIDTH = 17
FULL_ROUNDS = 8
PARTIAL_ROUNDS = 68
PARTIAL = range(FULL_ROUNDS // 2, FULL_ROUNDS // 2 + PARTIAL_ROUNDS)
"""The rounds in which only the first element passes the S-box."""

Matrix = list[list[int]]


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
        from jst.backends.groth16 import poseidon_gadget

        return poseidon_gadget.permute(blocks.builder.concatenate([capacities, blocks], 1))


BN254 = Field(PRIME, Poseidon())
