"""What a backend tells the gadgets: its prime field, and the hash that is cheap in it.

Only the standard library is used, so that verifying stays quick.
"""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MOST_BITS = 120
"""The widest signed value of any circuit."""

_DIGEST_BITS = 256


class Sponge(ABC):
    """A hash that takes `rate` field elements at a time, and carries a capacity between blocks.

    A capacity, a digest and a salt each have `size` elements: 1, 2, 4 or 8, and enough for the
    248 bits of a context. `hint` is the name under which stored programs ask for `capacities`.
    """

    rate: int
    size: int
    hint: str

    @abstractmethod
    def start(self, length: int) -> list[int]:
        """The first capacity. It binds the message's `length`, so padding is unambiguous."""

    @abstractmethod
    def step(self, capacity: Sequence[int], block: Sequence[int]) -> list[int]:
        """The next capacity, followed by the digest of the message up to `block`."""

    @abstractmethod
    def constrain(self, capacities: Any, blocks: Any) -> Any:
        """`step` as a gadget, on rows of the wires `capacities` [B, size], `blocks` [B, rate]."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a salt in a program: a scalar if it is one element."""
        return () if self.size == 1 else (self.size,)

    def hash(self, message: Sequence[int]) -> list[int]:
        """The digest of a message that is not empty. Its last block is padded with zeros."""
        padded = [*message, *[0] * (-len(message) % self.rate)]
        state = self.start(len(message))
        for first in range(0, len(padded), self.rate):
            state = self.step(state[: self.size], padded[first : first + self.rate])
        return state[self.size :]

    def capacities(self, blocks: Sequence[Sequence[int]], start: Sequence[int]) -> list[list[int]]:
        """The capacity after each of `blocks` but the last."""
        found = [list(start)]
        for block in blocks[:-1]:
            found.append(self.step(found[-1], block)[: self.size])
        return found[1:]


@dataclass(frozen=True)
class Field:
    """The integers modulo `prime`.

    Outside a program, a digest or a salt is one number of 256 bits: its elements side by side.
    `most_table_rows` is the longest table that the backend would take to save work on each value.
    From the length `long_row` on, it finds a maximum more cheaply by matrix products than by pairs.
    """

    prime: int
    sponge: Sponge
    most_table_rows: int = 1 << 12
    long_row: float = math.inf

    @property
    def element_bits(self) -> int:
        """The most bits that any element can hold."""
        return self.prime.bit_length() - 1

    @property
    def is_narrow(self) -> bool:
        """Whether an equation on values of MOST_BITS could wrap. If so, each one is checked."""
        return self.prime.bit_length() < 2 * MOST_BITS + 8

    @property
    def most_bits(self) -> int:
        """The widest signed value that stays in one piece: no gadget's equation adds 15 of them."""
        return min(MOST_BITS, (self.prime // 15).bit_length())

    @property
    def limb_bits(self) -> int:
        """The width of the limbs that a wider value is cut into."""
        return self.most_bits // 2

    def join(self, elements: Sequence[int]) -> int:
        """A digest or a salt as one number. The first element takes the highest bits."""
        width = _DIGEST_BITS // self.sponge.size
        return sum(element << i * width for i, element in enumerate(reversed(elements)))

    def split(self, number: int) -> list[int]:
        """The reverse of `join`. Raises ValueError if a part is no field element."""
        width = _DIGEST_BITS // self.sponge.size
        elements = [number >> i * width & (1 << width) - 1 for i in range(self.sponge.size)][::-1]
        if self.join(elements) != number or max(elements) >= self.prime:
            raise ValueError("it is not made of field elements")
        return elements

    def new_salt(self) -> int:
        """A secret salt, uniform in the field."""
        return self.join([secrets.randbelow(self.prime) for _ in range(self.sponge.size)])
