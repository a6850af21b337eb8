"""Which range tables a program gets, and how each range splits into limbs that fit them.

A size is the number of values in a range that starts at 0. A lookup costs one constraint, and so
do a bit, each row of a table and each table as a whole.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_WIDTHS = range(2, 23)
_STARTS = 3


@dataclass(frozen=True)
class Split:
    """y = Σ weight × limb + rest, for `limbs` of (weight, size) and a rest of size `rest`.

    The largest such sum is the range's size − 1, and no smaller value is left out.
    """

    limbs: tuple[tuple[int, int], ...]
    rest: int


class RangeTables:
    """Range tables of 2^width rows, and the cheapest way to check any range with them."""

    def __init__(self, widths: frozenset[int], own: frozenset[int] = frozenset()) -> None:
        self.widths = widths
        self.sizes = frozenset(1 << width for width in widths) | own
        self._widest = max(widths, default=1)
        self._best: list[tuple[int, int]] = [(0, 0)]

    def cost(self, size: int) -> int:
        """The constraints that one value of this size takes, if it has no table of its own."""
        bits = size.bit_length() - 1
        if size == 1 << bits:
            return self._power(bits)[0] or 1
        return 2 if bits < self._widest else 1 + self._power(bits)[0]

    def covering(self, size: int) -> int:
        """The smallest table that holds `size` values."""
        return min(rows for rows in self.sizes if rows >= size)

    def split(self, size: int) -> Split:
        """Limbs that are each a bit, a table's size, or smaller than a table."""
        bits = size.bit_length() - 1
        if size in self.sizes or size <= 2 or (size != 1 << bits and bits < self._widest):
            return Split((), size)
        limbs = [(size - (1 << bits), 2)] if size != 1 << bits else []
        widths: list[int] = []
        while sum(widths) < bits:
            widths.append(self._power(bits - sum(widths))[1])
        # A limb without a table is read twice, so the rest, which may be a long sum, is not one.
        widths.sort(key=lambda width: width in self.widths or width == 1)
        for width in widths[:-1]:
            bits -= width
            limbs.append((1 << bits, 1 << width))
        return Split(tuple(limbs), 1 << bits)

    def _power(self, bits: int) -> tuple[int, int]:
        """The cost of 2^bits values, and the width of one limb that reaches it."""
        for total in range(len(self._best), bits + 1):
            options = [(1 + self._best[total - w][0], w) for w in (1, *self.widths) if w <= total]
            self._best.append(min([*options, (2, total)] if total < self._widest else options))
        return self._best[bits]


def choose_tables(demand: Mapping[int, int]) -> RangeTables:
    """Search for the tables that check `demand` (how many values of each size) most cheaply."""
    costs: dict[frozenset[int], int] = {}

    def total(widths: frozenset[int]) -> tuple[int, list[int]]:
        if widths not in costs:
            tables = RangeTables(widths)
            checks = (min(n * tables.cost(size), n + size + 1) for size, n in demand.items())
            costs[widths] = sum(checks) + sum(size + 1 for size in tables.sizes)
        return costs[widths], sorted(widths)

    def descend(widths: frozenset[int]) -> frozenset[int]:
        while (better := min(_neighbours(widths), key=total)) != widths:
            widths = better
        return widths

    starts = sorted((frozenset([width]) for width in _WIDTHS), key=total)[:_STARTS]
    shared = RangeTables(min(map(descend, starts), key=total))
    own = (size for size, n in demand.items() if n + size + 1 < n * shared.cost(size))
    return RangeTables(shared.widths, frozenset(own))


def _neighbours(widths: frozenset[int]) -> Iterator[frozenset[int]]:
    """The set itself, and the sets with one width added, dropped or exchanged."""
    for kept in (widths, *(widths - {width} for width in widths)):
        yield kept
        yield from (kept | {width} for width in _WIDTHS)
