"""The terms of the search, and what it asks of an objective.

A scheme is a set of choices relative to a pattern, a stage applies one scheme to every instance of
its pattern, and a plan has a scheme for some stages. An objective turns a plan into a measurement.
"""

import fnmatch
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

from jst.errors import JstError
from jst.graph.regions import Match, Region, RegionPattern, RegionType, group_by_pattern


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


@dataclass(frozen=True, kw_only=True)
class Trial(Measurement):
    """The measurement of a scheme's `points`, on the model that `identity` stands for."""

    points: str
    identity: str
    timestamp: str

    @cached_property
    def scheme(self) -> Scheme:
        """The points, parsed."""
        return parse_scheme(self.points)

    @property
    def measurement(self) -> Measurement:
        """The measurement alone."""
        return Measurement(*(getattr(self, each.name) for each in fields(Measurement)))


@dataclass(frozen=True, eq=False)
class Stage:
    """Regions that are tuned together, under the `signature` that cache and state know."""

    signature: str
    title: str
    matches: tuple[Match, ...]

    @property
    def region(self) -> Region:
        """The first instance."""
        return self.matches[0].region


Plan = Mapping[Stage, Scheme]
"""A scheme for some stages, in the order of their tuning. An empty plan is the baseline."""

Scores = Mapping[Scheme, float]


class Objective(ABC):
    """A space of schemes, and the means to measure a whole model made of them."""

    stages: Sequence[Stage]
    context: str
    """The conditions under which a scheme's score holds."""
    exact: bool
    """Whether measuring again gives the same, so that a cached winner needs no new search."""

    @abstractmethod
    def identify(self, plan: Plan) -> str:
        """A digest that is equal for plans that give the same model."""

    @abstractmethod
    def measure(self, plan: Plan, ceiling: float) -> Measurement:
        """Build and measure the model. One that costs `ceiling` or more cannot win."""

    @abstractmethod
    def propose(
        self, stage: Stage, plan: Plan, scores: Scores, rng: random.Random
    ) -> Iterator[Scheme]:
        """Schemes to try. `scores` gains each one before the next is asked for."""

    def seeds(self, stage: Stage, cached: Sequence[Scheme]) -> Sequence[Scheme]:
        """The schemes to try before any is proposed."""
        return cached

    def score(self, stage: Stage, measurement: Measurement) -> float:
        """What a stage minimises."""
        return measurement.cost if measurement.acceptable else math.inf

    def confirm(self, challenger: Plan, incumbent: Plan) -> bool:
        """Whether the better score of the challenger is real."""
        return True


def pattern_stages(root: Region, wildcards: Sequence[str] | None) -> list[Stage]:
    """A stage for each pattern, leaves first, of the regions with a node that matches."""
    regions = [region for region in root.walk() if _wanted(region, wildcards)]
    if wildcards is not None and not regions:
        raise JstError(
            "No node's name matches --node-filter-list.", "`jst regions --verbose` lists the names."
        )
    groups = group_by_pattern(region for region in regions if region.type != RegionType.ROOT)
    return [stage_of(pattern, instances) for pattern, instances in groups.items()]


def stage_of(pattern: RegionPattern, instances: Sequence[Region]) -> Stage:
    """The stage that tunes these instances."""
    is_root = instances[0].type == RegionType.ROOT
    title = "whole model" if is_root else f"pattern {pattern.digest[:8]} ×{len(instances)}"
    return Stage(pattern.signature, title, tuple(map(pattern.match, instances)))


def _wanted(region: Region, wildcards: Sequence[str] | None) -> bool:
    names = (region.wiring.nodes[index].name or "" for index in region.members)
    return wildcards is None or any(
        name == wildcard or fnmatch.fnmatchcase(name, wildcard)
        for name in names
        for wildcard in wildcards
    )
