"""The search: tune each stage in turn, with the earlier winners in place."""

import csv
import io
import itertools
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, TypeVar

from jst import progress
from jst.autotune.objective import (
    EMPTY,
    Measurement,
    Objective,
    Plan,
    Scheme,
    Stage,
    Trial,
    format_scheme,
)
from jst.autotune.options import AutotuneOptions
from jst.autotune.store import PatternCache, Record, State, cache_beside
from jst.files import write_bytes
from jst.metrics import Accuracy

MOST_DUPLICATES = 100


@dataclass(frozen=True)
class Candidate:
    """A whole model that was measured."""

    plan: Plan
    measurement: Measurement


class Search:
    """Runs an objective's stages, journalling each trial in `state`.

    A resumed search skips the finished stages, and replays the current one from its journal.
    """

    def __init__(
        self, objective: Objective, state: State, cache: PatternCache, options: AutotuneOptions
    ) -> None:
        self.objective, self.state, self.cache, self.options = objective, state, cache, options
        self.candidates: dict[str, Candidate] = {}
        """Every distinct model measured so far, by identity, the baseline first."""
        self.winners: list[Candidate] = []
        """The baseline, then the best model after each stage that improved on it."""
        self.learned = PatternCache(options.objective)
        self._cache_path = state.path and cache_beside(state.path)
        if self._cache_path and self._cache_path.exists():
            self.learned = PatternCache.load(self._cache_path, options.objective)
        for signature, entry in cache.entries.items():
            self.learned.add(signature, entry.size, entry.context, entry.scores.items())

    def run(self) -> None:
        """Measure the baseline, and tune every stage."""
        if self.state.baseline is None:
            self.state.baseline = self.objective.measure({}, math.inf)
            self.state.save()
        else:
            done = sum(len(record.trials) for record in self.state.records.values())
            progress.note(f"Resuming from {self.state.path}, after {done} trials")
        self.winners = [Candidate({}, self.state.baseline)]
        self.candidates[self.objective.identify({})] = self.winners[0]
        for number, stage in enumerate(self.objective.stages, start=1):
            self._tune(stage, f"[{number}/{len(self.objective.stages)}] {stage.title}")
        self._save_cache()

    def settle(self, plan: Plan) -> None:
        """Put the schemes of the plan that was finally chosen first in the cache."""
        for stage in self.objective.stages:
            self._learn(stage, plan.get(stage, EMPTY))
        self._save_cache()

    def _tune(self, stage: Stage, title: str) -> None:
        record = self.state.records.setdefault(
            stage.signature, Record(stage.signature, False, None, [])
        )
        for trial in record.trials:
            self._remember(stage, trial)
        if not record.finished:
            with progress.stage(title):
                self._explore(stage, record)
                record.winner, record.finished = self._choose(stage, record), True
            self.state.save()
        if won := record.won:
            self.winners.append(Candidate(self._with(stage, won.scheme), won.measurement))
            progress.note(f"{title}: down to {won.measurement.cost:,.7g}")
        self._learn(stage, won.scheme if won else None)
        self._save_cache()

    def _learn(self, stage: Stage, first: Scheme | None) -> None:
        ranked = self._ranked(stage, self.state.records[stage.signature])
        ranked.sort(key=lambda pair: pair[0] != first)
        self.learned.add(stage.signature, len(stage.region.members), self.objective.context, ranked)

    def _explore(self, stage: Stage, record: Record) -> None:
        scores: dict[Scheme, float] = {}
        journal = {trial.scheme: trial for trial in record.trials}
        models, duplicates = set[str](), 0
        for scheme in self._schemes(stage, scores):
            known = len(models)
            if scheme not in scores:
                ceiling = min([self._incumbent_score(stage), *scores.values()])
                trial = journal.get(scheme) or self._try(stage, scheme, ceiling, record)
                scores[scheme] = self.objective.score(stage, trial.measurement)
                models.add(trial.identity)
            duplicates = 0 if len(models) > known else duplicates + 1
            if len(models) >= self.options.budget.schemes or duplicates >= MOST_DUPLICATES:
                return

    def _schemes(self, stage: Stage, scores: dict[Scheme, float]) -> Iterator[Scheme]:
        """The cached schemes, then new ones unless the cached winner still holds."""
        objective, cached = self.objective, self.cache.schemes(stage.signature)
        seeds = objective.seeds(stage, cached)
        yield from seeds[:1]
        if objective.exact and cached and cached[0] in scores:
            alike = self.cache.entries[stage.signature].context == objective.context
            if alike and math.isfinite(scores[cached[0]]):
                return
        rng = random.Random(f"{self.options.seed} {stage.signature}")
        proposed = objective.propose(stage, self.winners[-1].plan, scores, rng)
        yield from itertools.chain(seeds[1:], proposed)

    def _try(self, stage: Stage, scheme: Scheme, ceiling: float, record: Record) -> Trial:
        plan = self._with(stage, scheme)
        identity = self.objective.identify(plan)
        known = self.candidates.get(identity)
        measurement = known.measurement if known else self.objective.measure(plan, ceiling)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        trial = Trial(
            **vars(measurement), points=format_scheme(scheme), identity=identity, timestamp=now
        )
        record.trials.append(trial)
        self._remember(stage, trial)
        if not known:
            self.state.save()
        return trial

    def _choose(self, stage: Stage, record: Record) -> str | None:
        """The points of the best scheme, if it beats the model so far."""
        for scheme, score in self._ranked(stage, record)[:1]:
            challenger, incumbent = self._with(stage, scheme), self.winners[-1].plan
            better = score < self._incumbent_score(stage)
            if better and self.objective.confirm(challenger, incumbent):
                return format_scheme(scheme)
        return None

    def _ranked(self, stage: Stage, record: Record) -> list[tuple[Scheme, float]]:
        scored = ((t.scheme, self.objective.score(stage, t.measurement)) for t in record.trials)
        return sorted(scored, key=lambda pair: pair[1])

    def _incumbent_score(self, stage: Stage) -> float:
        return self.objective.score(stage, self.winners[-1].measurement)

    def _with(self, stage: Stage, scheme: Scheme) -> Plan:
        return {**self.winners[-1].plan, stage: scheme}

    def _remember(self, stage: Stage, trial: Trial) -> None:
        candidate = Candidate(self._with(stage, trial.scheme), trial.measurement)
        self.candidates.setdefault(trial.identity, candidate)

    def _save_cache(self) -> None:
        if self._cache_path:
            self.learned.save(self._cache_path)


Model = TypeVar("Model")


@dataclass(frozen=True)
class Outcome:
    """Costs are in constraints or milliseconds. Without data there is no accuracy."""

    baseline: float
    best: float
    accuracy: Accuracy | None
    """The result's, on the samples that were held back from the search."""
    agreement_bound: float | None
    """With `min_agreement`, a lower 95% bound from the margins and the held-back errors."""
    trials: int
    """The distinct models measured, beside the baseline, those before a resume included."""
    trade_off: tuple[Measurement, ...]
    """The models that no other beat on both cost and accuracy, cheapest first."""


@dataclass(frozen=True)
class Tuned(Generic[Model]):
    """The model that the search began with, the best one found, and the search that led there."""

    baseline: Model
    best: Model
    outcome: Outcome
    search: Search


def frontier(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The candidates, cheapest first, that are more accurate than every cheaper one."""
    found: list[Candidate] = []
    least = float("inf")
    for each in sorted(candidates, key=lambda c: (c.measurement.cost, c.measurement.load)):
        if each.measurement.load < least and each.measurement.cost < float("inf"):
            found.append(each)
            least = each.measurement.load
    return found


def conclude(
    search: Search, costs: tuple[float, float], accuracy: Accuracy | None, bound: float | None
) -> Outcome:
    """The outcome of a search, given the baseline's and the result's final measurements."""
    trade_off = tuple(each.measurement for each in frontier(search.candidates.values()))
    return Outcome(*costs, accuracy, bound, len(search.candidates) - 1, trade_off)


def write_trials(search: Search, path: Path) -> None:
    """Write every trial as a row of CSV."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["stage", "points", *vars(Measurement()), "won", "timestamp"])
    for stage in search.objective.stages:
        record = search.state.records[stage.signature]
        for trial in record.trials:
            measured, won = vars(trial.measurement).values(), trial is record.won
            table.writerow([stage.title, trial.points, *measured, won, trial.timestamp])
    write_bytes(path, text.getvalue().encode())
