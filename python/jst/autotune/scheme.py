"""Pattern-relative choices, and what measuring them gave."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Point(NamedTuple):
    """One choice. `position` is a place in the pattern; the objective defines the rest."""

    kind: str
    position: int
    value: int


Scheme = frozenset[Point]
EMPTY: Scheme = frozenset()


def distance(a: Scheme, b: Scheme) -> int:
    """The number of points that two schemes do not share."""
    return len(a ^ b)


def format_scheme(scheme: Scheme) -> str:
    """A scheme as it is stored: `kind:position:value`, for each point in order."""
    return " ".join(":".join(map(str, point)) for point in sorted(scheme))


def parse_scheme(text: str) -> Scheme:
    """The inverse of `format_scheme`. Raises ValueError."""
    parts = (word.split(":") for word in text.split())
    return frozenset(Point(kind, int(position), int(value)) for kind, position, value in parts)


@dataclass(frozen=True)
class Measurement:
    """A whole model's cost, in constraints or milliseconds, and its accuracy.

    `load` is the share of the accuracy bound that it uses, and `agreement` a lower bound on its
    top-1 agreement. What was not measured is infinite, or None.
    """

    cost: int | float = math.inf
    error: float = math.inf
    load: float = math.inf
    agreement: float | None = None
    failed: bool = False

    @property
    def acceptable(self) -> bool:
        """Whether the model was built, ran, and kept within the bound."""
        return not self.failed and self.load <= 1 and math.isfinite(self.cost)


FAILED = Measurement(failed=True)


@dataclass(frozen=True)
class Trial:
    """A scheme, measured on the model that `identity` stands for."""

    scheme: Scheme
    identity: str
    measurement: Measurement
    timestamp: str
