"""The generator of round constants from the Poseidon paper (Grassi, Khovratovich, Rechberger, Roy
and Schofnegger, 2021): a self-shrinking Grain shift register."""

from collections.abc import Iterator
from itertools import compress, islice


def grain(size: int, width: int, full: int, partial: int) -> Iterator[int]:
    """Numbers of `size` bits, for a state of `width` and so many `full` and `partial` rounds."""
    seed = f"010000{size:012b}{width:012b}{full:010b}{partial:010b}" + "1" * 30
    words = islice(_shift_register(int(seed, 2)), 10, None)
    bits = ""
    while True:
        raw = "".join(islice(words, 64))
        bits += "".join(compress(raw[1::2], map("1".__eq__, raw[::2])))
        while len(bits) >= size:
            yield int(bits[:size], 2)
            bits = bits[size:]


def _shift_register(state: int) -> Iterator[str]:
    """Grain's output, 16 bits at a time: its nearest tap lies 18 bits back."""
    while True:
        word = state >> 64 ^ state >> 51 ^ state >> 41 ^ state >> 26 ^ state >> 13 ^ state >> 2
        state = (state << 16 | word & 0xFFFF) & (1 << 80) - 1
        yield f"{word & 0xFFFF:016b}"
