"""What the search asks of an objective."""

import fnmatch
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jst.autotune.scheme import Measurement, Scheme
from jst.errors import JstError
from jst.graph.regions import Region, RegionPattern, RegionType, group_by_pattern
from jst.graph.regions.pattern import Match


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
