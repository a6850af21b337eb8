"""Fewer constraints within the accuracy bound.

All layers draw on one budget of error. So the first stages charge for error as well as for
constraints: cheap layers gain bits, and leave slack. The last stages spend what is left.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jst.autotune.accuracy import Bound, Judge, Outputs
from jst.autotune.constraints import moves
from jst.autotune.constraints.probe import Probe
from jst.autotune.constraints.units import EVERY, Units
from jst.autotune.objective import (
    EMPTY,
    FAILED,
    Measurement,
    Objective,
    Plan,
    Scheme,
    Scores,
    Stage,
    pattern_stages,
    stage_of,
)
from jst.autotune.options import AutotuneOptions
from jst.autotune.store import fingerprint
from jst.backends import count_constraints, counter_id
from jst.errors import ModelError, OutOfRangeError
from jst.graph.regions import RegionPattern, RegionType, find_regions
from jst.int64.graph import Graph
from jst.quantize.job import Job
from jst.quantize.planning.planner import Planner
from jst.quantize.planning.precision import Offsets, Setting
from jst.quantize.planning.trial import Trial
from jst.tensors import Sample

_ERROR_PRICE = 0.07  # at the bound, halving the error is worth about a tenth of the constraints
_MOST_SLIDE = 16  # bits
_WORTH_ALONE = 0.02  # the share of the constraints from which an instance is tuned by itself


class Constraints(Objective):
    """Schemes are offsets from `plain`, the setting that the quantizer found."""

    exact = True

    def __init__(
        self, job: Job, plain: Setting, samples: Sequence[Sample], options: AutotuneOptions
    ) -> None:
        self._search, self._plain, self._options = job.search, plain, options
        self.bound = Bound(job.options.tolerance, options.min_agreement)
        self.context = f"{counter_id(options.backend)}, {self.bound}"
        self.probe = Probe(job, samples if options.min_agreement else ())
        self._samples = samples
        self._trial = Trial(job.graph, samples, job.search.probes(seed=1), job.search.yardsticks)
        self.references = [self.probe.reference(sample) for sample in self._samples]
        self._judge = Judge(self.bound.tightened(), self.references, self.probe.logits)
        self._plain_load = max(1.0, self._measured(0, job.search.plan(plain)).load)

        root = find_regions(job.prepared.graph)
        patterns = pattern_stages(root, options.node_filter)
        tuned = {node.name or "" for s in patterns for match in s.matches for node in match.nodes}
        self._units = Units(root.wiring, tuned - self.probe.heads)
        self._counts = count_constraints(self.graph({}), options.backend)
        root_stage = stage_of(RegionPattern.of(root), [root])
        self._spending = self._last_stages(root_stage, patterns)
        patterns.sort(key=lambda stage: (stage.region.level, self._share(stage)))
        self.stages = [root_stage, *filter(self._has_units, patterns), *self._spending]

    def planned(self, plan: Plan) -> Planner:
        """The model as a plan has it."""
        return self._search.plan(replace(self._plain, layers=self.layers(plan)))

    def graph(self, plan: Plan) -> Graph:
        """The int64 graph of a plan."""
        return self.planned(plan).graph

    def layers(self, plan: Plan) -> dict[str, Offsets]:
        """The offsets of the layers that a plan changes."""
        return self._units.offsets(plan)

    def run(self, plan: Plan, samples: Sequence[Sample]) -> Iterator[Outputs]:
        """The watched values of a plan's graph on each sample."""
        return self.probe.run(self.planned(plan), samples)

    def identify(self, plan: Plan) -> str:
        try:
            tensors = self.graph(plan).tensors
        except ModelError:
            return "impossible"
        return fingerprint((type(x.op), x.shape, x.scale, x.interval) for x in tensors)

    def measure(self, plan: Plan, ceiling: float) -> Measurement:
        try:
            planner = self.planned(plan)
            cost = sum(count_constraints(planner.graph, self._options.backend).values())
            if cost >= ceiling and list(plan) != self.stages[:1]:  # `slide` climbs over steps.
                return Measurement(cost)
            result = self._measured(cost, planner)
        except (ModelError, OutOfRangeError):
            return FAILED
        return replace(result, load=result.load / self._plain_load)

    def seeds(self, stage: Stage, cached: Sequence[Scheme]) -> Sequence[Scheme]:
        return cached[:1]

    def score(self, stage: Stage, measurement: Measurement) -> float:
        if not measurement.acceptable:
            return math.inf
        price = 0 if stage in self._spending else _ERROR_PRICE
        return measurement.cost * (1 + price * measurement.load**2)

    def propose(
        self, stage: Stage, plan: Plan, scores: Scores, rng: random.Random
    ) -> Iterator[Scheme]:
        yield EMPTY
        if stage is self.stages[0]:
            yield from moves.slide(scores, _MOST_SLIDE)
        moves_of = moves.narrowing if stage in self._spending else moves.all_moves
        positions = [EVERY] if stage.region.children else list(self._units.of(stage.matches[0]))
        inputs = len(self._units.inputs) if stage.region.type == RegionType.ROOT else 0
        chosen = [move for position in positions for move in moves_of(position)]
        yield from moves.descend(scores, chosen + moves.input_moves(inputs))

    def _measured(self, cost: float, planner: Planner) -> Measurement:
        """By agreement if that is the bound, and otherwise by the quantizer's own rule."""
        if self.bound.min_agreement:
            return self._judge(cost, self.probe.run(planner, self._samples))
        outcome, load = self._search.load(planner, self._trial)
        return Measurement(cost, outcome.error, load)

    def _last_stages(self, root_stage: Stage, patterns: Sequence[Stage]) -> list[Stage]:
        """The whole model again, then each costly leaf by itself."""
        model = RegionPattern.of(root_stage.region).digest
        alone = [
            Stage(f"region {match.region.id} of {model}", f"region {match.region.id}", (match,))
            for stage in patterns
            for match in stage.matches
            if not match.children
        ]
        worthy = (stage for stage in alone if self._share(stage) >= _WORTH_ALONE)
        again = replace(root_stage, signature=f"all of {model}", title="whole model again")
        return [again, *sorted(worthy, key=self._share, reverse=True)]

    def _has_units(self, stage: Stage) -> bool:
        return bool(self._units.of(stage.matches[0]))

    def _share(self, stage: Stage) -> float:
        units = (unit for match in stage.matches for unit in self._units.of(match).values())
        own = sum(self._counts.get(layer, 0) for unit in units for layer in unit)
        return own / max(1, sum(self._counts.values()))
