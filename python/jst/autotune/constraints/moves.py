"""Coordinate descent over widths."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from jst.autotune.constraints.units import ACTIVATIONS, EVERY, INPUT, RESCALE, TABLES, WEIGHTS
from jst.autotune.objective import EMPTY, Point, Scheme, Scores

Move = Sequence[Point]

_ALL_DOWN = [Point(kind, EVERY, -1) for kind in (ACTIVATIONS, WEIGHTS, TABLES, INPUT)]


def narrowing(position: int) -> list[Move]:
    """The moves that make a unit cheaper."""
    kinds = (WEIGHTS, ACTIVATIONS, TABLES)
    return [[Point(kind, position, -1)] for kind in kinds]


def all_moves(position: int) -> list[Move]:
    """Also those that buy accuracy, for other units to spend, and those that move a rescale."""
    trade = [Point(ACTIVATIONS, position, -1), Point(WEIGHTS, position, 1)]
    others = [(WEIGHTS, 1), (ACTIVATIONS, 1), (TABLES, 1), (RESCALE, 1), (RESCALE, -1)]
    return [*narrowing(position), trade, *([Point(kind, position, n)] for kind, n in others)]


def input_moves(count: int) -> list[Move]:
    """A bit less, and a bit more, for each input."""
    return [[Point(INPUT, position, step)] for position in range(count) for step in (-1, 1)]


def slide(scores: Scores, most: int) -> Iterator[Scheme]:
    """Narrow everything until the bound breaks, whatever the cost does: it falls in steps."""
    scheme = EMPTY
    for _ in range(most):
        scheme = _moved(scheme, _ALL_DOWN)
        yield scheme
        if scores[scheme] == float("inf"):
            return


def descend(scores: Scores, moves: Iterable[Move]) -> Iterator[Scheme]:
    """Make each move from the best scheme so far, again and again while it helps."""
    for move in moves:
        while True:
            best = min(scores, key=scores.__getitem__)
            yield (scheme := _moved(best, move))
            if scores[scheme] >= scores[best]:
                break


def _moved(scheme: Scheme, move: Move) -> Scheme:
    offsets: Counter[tuple[str, int]] = Counter()
    for kind, position, value in (*scheme, *move):
        offsets[kind, position] += value
    return frozenset(Point(*place, value) for place, value in offsets.items() if value)
