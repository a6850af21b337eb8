"""Poseidon over BN254 at width 17, as in circomlib, and the sponge that digests are made with.

The constants come from the Grain procedure of the Poseidon paper (Grassi, Khovratovich,
Rechberger, Roy and Schofnegger, 2021). Only the standard library is used.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress, islice
from operator import mul

from jst.circuit.prime import FIELD

WIDTH = 17
RATE = WIDTH - 1
FULL_ROUNDS = 8
PARTIAL_ROUNDS = 68
PARTIAL = range(FULL_ROUNDS // 2, FULL_ROUNDS // 2 + PARTIAL_ROUNDS)
"""The rounds in which only the first element passes the S-box."""

Matrix = list[list[int]]


@cache
def constants() -> tuple[Matrix, Matrix]:
    """The constants of each round, and the mixing matrix."""
    numbers = _grain()
    reduced = (number for number in numbers if number < FIELD)
    rounds = [list(islice(reduced, WIDTH)) for _ in range(FULL_ROUNDS + PARTIAL_ROUNDS)]
    xs, ys = list(islice(numbers, WIDTH)), list(islice(numbers, WIDTH))
    return rounds, [[pow(x + y, -1, FIELD) for y in ys] for x in xs]


def permute(state: Sequence[int]) -> list[int]:
    """The permutation of WIDTH elements."""
    rounds, matrix = constants()
    for number, added in enumerate(rounds):
        state = [x + c for x, c in zip(state, added, strict=True)]
        boxed = 1 if number in PARTIAL else WIDTH
        state[:boxed] = [pow(x, 5, FIELD) for x in state[:boxed]]
        state = [sum(map(mul, row, state)) % FIELD for row in matrix]
    return list(state)


def first_capacity(length: int) -> int:
    """The sponge's start for a message of `length` elements, which keeps padding unambiguous."""
    return int.from_bytes(b"jst digest 1") << 64 | length


def sponge(message: Sequence[int]) -> int:
    """The hash of a message that is not empty.

    Element 0 of the state is the capacity. Each block of RATE elements, the last one padded
    with zeros, overwrites the rest. The result is element 1 of the last state.
    """
    padded = [*message, *[0] * (-len(message) % RATE)]
    state = [first_capacity(len(message))]
    for start in range(0, len(padded), RATE):
        state = permute([state[0], *padded[start : start + RATE]])
    return state[1]


def _grain() -> Iterator[int]:
    """Numbers of the field's size from the self-shrinking generator."""
    size = FIELD.bit_length()
    words = islice(_shift_register(size), 10, None)
    bits = ""
    while True:
        raw = "".join(islice(words, 64))
        bits += "".join(compress(raw[1::2], map("1".__eq__, raw[::2])))
        while len(bits) >= size:
            yield int(bits[:size], 2)
            bits = bits[size:]


def _shift_register(size: int) -> Iterator[str]:
    """Grain's output, 16 bits at a time: its nearest tap lies 18 bits back."""
    seed = f"010000{size:012b}{WIDTH:012b}{FULL_ROUNDS:010b}{PARTIAL_ROUNDS:010b}" + "1" * 30
    state = int(seed, 2)
    while True:
        word = state >> 64 ^ state >> 51 ^ state >> 41 ^ state >> 26 ^ state >> 13 ^ state >> 2
        state = (state << 16 | word & 0xFFFF) & (1 << 80) - 1
        yield f"{word & 0xFFFF:016b}"
