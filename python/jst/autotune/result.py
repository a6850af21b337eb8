"""What a finished search reports."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from jst.autotune.scheme import Measurement, format_scheme
from jst.autotune.search import Candidate, Search
from jst.data.metrics import Accuracy
from jst.files import write_bytes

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
            won, points = trial.scheme == record.winner, format_scheme(trial.scheme)
            measured = vars(trial.measurement).values()
            table.writerow([stage.title, points, *measured, won, trial.timestamp])
    write_bytes(path, text.getvalue().encode())
