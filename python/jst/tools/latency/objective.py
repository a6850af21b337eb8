"""Lower latency within the accuracy bound.

One region in 8 bits seldom pays for converting in and out of it. So the first stage tries the
whole model at once; if that wins, the patterns then take out what does not pay.
"""

import math
import os
import platform
import random
import statistics
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from jst.autotune.accuracy import Judge
from jst.autotune.objective import (
    EMPTY,
    FAILED,
    Measurement,
    Objective,
    Plan,
    Point,
    Scheme,
    Scores,
    Stage,
    pattern_stages,
    stage_of,
)
from jst.autotune.options import AutotuneOptions, Budget
from jst.autotune.store import fingerprint
from jst.errors import ModelError
from jst.graph.constants import tensor_of
from jst.graph.nodes import is_op
from jst.graph.regions import RegionPattern, RegionType, find_regions
from jst.graph.runtime import Session, resolve_providers
from jst.graph.traits import HEAVY, QUANTIZABLE
from jst.tensors import Sample
from jst.tools.latency.insert import Inserter
from jst.tools.latency.points import NODE_INPUT, Edge

LEAST_GAIN = 1.02
_FEWEST_PARENTS = 10
_MOST_CHANGES = 3
_ROUNDS = 5


class Latency(Objective):
    """Schemes are sets of Q/DQ points. Without a `judge`, any accuracy will do.

    The judge sees all `samples`, and every timing is of the first.
    """

    exact = False

    def __init__(
        self,
        inserter: Inserter,
        options: AutotuneOptions,
        judge: Judge | None,
        samples: Sequence[Sample],
        imported: Collection[str],
    ) -> None:
        self._inserter, self._options, self._imported = inserter, options, imported
        self._judge, self._samples, self._eligible = judge, samples, inserter.eligible
        self.context = f"{options.quant_type}, {device(options.providers)}"
        root = find_regions(inserter.model.graph)
        patterns = pattern_stages(root, options.node_filter)
        leaves = [match for stage in patterns for match in stage.matches if not match.children]
        self._tuned = {node for match in leaves for node in match.nodes}
        stages = [stage_of(RegionPattern.of(root), [root]), *patterns]
        self.stages = [stage for stage in stages if any(map(self._eligible.of, stage.matches))]

    def model(self, plan: Plan) -> ir.Model:
        """The model of a plan."""
        return self._inserter.build(self._eligible.select(plan))

    def session(self, plan: Plan) -> Session:
        """That model as it would be deployed."""
        return Session(self.model(plan), providers=self._options.providers, optimize=True)

    def identify(self, plan: Plan) -> str:
        return fingerprint(sorted((node.name, slot) for node, slot in self._eligible.select(plan)))

    def measure(self, plan: Plan, ceiling: float) -> Measurement:
        try:
            session = self.session(plan)
            cost = median_ms(session, self._samples[0], self._options.budget)
            if self._judge is None or not plan:
                return Measurement(cost, 0.0, 0.0)
            return self._judge(cost, map(session.run, self._samples))
        except ModelError:
            if not plan:
                raise
            return FAILED

    def compare(self, *plans: Plan) -> list[float]:
        """Milliseconds for each plan, measured side by side."""
        sessions = [self.session(plan) for plan in plans]
        return side_by_side(sessions, self._samples[0], self._options.budget)

    def confirm(self, challenger: Plan, incumbent: Plan) -> bool:
        new, old = self.compare(challenger, incumbent)
        return old >= LEAST_GAIN * new

    def seeds(self, stage: Stage, cached: Sequence[Scheme]) -> Sequence[Scheme]:
        imported = self._eligible.touching(stage.matches[0], self._imported)
        schemes = [*([imported] if imported else []), *cached]
        if stage.region.type != RegionType.ROOT:
            return schemes
        points = self._eligible.of(stage.matches[0])
        allowed = {p for p, edges in points.items() if all(e.node in self._tuned for e in edges)}
        return [scheme & allowed for scheme in schemes]

    def propose(
        self, stage: Stage, plan: Plan, scores: Scores, rng: random.Random
    ) -> Iterator[Scheme]:
        points = {
            p: edges for match in stage.matches for p, edges in self._eligible.of(match).items()
        }
        inputs = {p: next(iter(edges)) for p, edges in points.items() if p.kind == NODE_INPUT}
        inputs = {point: edge for point, edge in inputs.items() if edge.node in self._tuned}
        selected = self._eligible.select(plan)
        yield frozenset(point for point, edge in inputs.items() if edge in selected)
        yield EMPTY
        usual = [
            frozenset(point for point, edge in inputs.items() if _usual(edge, operators))
            for operators in (QUANTIZABLE, None, HEAVY)
        ]
        yield from usual
        while stage.region.type != RegionType.ROOT:
            yield mutate(choose_parent(scores, rng), points, rng)
        if math.isinf(scores[usual[0]]):
            order = stage.region.wiring.index
            yield from _trimmed({point: order[inputs[point].node] for point in usual[0]})


def _trimmed(nodes: Mapping[Point, int]) -> Iterator[Scheme]:
    """The points without those of the first or last 1, 2, 4... nodes: the touchiest, as a rule."""
    order, count = sorted(set(nodes.values())), 1
    while count < len(order):
        yield frozenset(point for point, node in nodes.items() if node >= order[count])
        yield frozenset(point for point, node in nodes.items() if node < order[-count])
        count *= 2


def _usual(edge: Edge, operators: Collection[str] | None) -> bool:
    """Whether a quantizer of these operators, or of all, would take the edge.

    A Relu or a bias fuses into what it follows, but only with no pair between them.
    """
    node = edge.node
    is_bias = is_op(node, "Add") and any(tensor_of(value) is not None for value in node.inputs)
    return not (is_bias or is_op(node, "Relu")) and (operators is None or node.op_type in operators)


def choose_parent(scores: Scores, rng: random.Random) -> Scheme:
    """One of the fastest tenth of the successful schemes, or of the fastest ten if that is more."""
    ranked = sorted((s for s in scores if math.isfinite(scores[s])), key=scores.__getitem__)
    return rng.choice(ranked[: max(_FEWEST_PARENTS, len(ranked) // 10)] or [EMPTY])


def mutate(parent: Scheme, points: Collection[Point], rng: random.Random) -> Scheme:
    """For each kind of point, add one to three, remove one to three, or do both."""
    child = set(parent)
    for kind in sorted({point.kind for point in points}):
        absent = sorted(point for point in points if point.kind == kind and point not in parent)
        present = sorted(point for point in parent if point.kind == kind)
        for pool in rng.choice([[absent], [present], [absent, present]]):
            child ^= set(rng.sample(pool, min(len(pool), rng.randint(1, _MOST_CHANGES))))
    return frozenset(child)


def median_ms(session: Session, sample: Sample, budget: Budget) -> float:
    """The median time of a run, after the warm-up."""
    times = []
    for _ in range(budget.warmups + budget.runs):
        started = time.perf_counter()
        session.run(sample)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[budget.warmups :])


def side_by_side(sessions: Sequence[Session], sample: Sample, budget: Budget) -> list[float]:
    """Each session's median over several turns, so that a drift in speed meets them all."""
    turn = budget._replace(warmups=-(-budget.warmups // 2), runs=-(-budget.runs // 2))
    rounds = [[median_ms(session, sample, turn) for session in sessions] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def device(providers: Sequence[str]) -> str:
    """What a timing depends on, beside the model."""
    processor = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(x for x in lines if x.startswith("model name")).partition(":")[2].strip()
    machine = f"{processor or platform.machine()} with {os.cpu_count()} cores"
    return f"{', '.join(resolve_providers(providers))} {ort.__version__} on {machine}"
