"""The accuracy bound: a tolerance on the error, or a least top-1 agreement.

Counting flips on a few dozen samples says little about a rate of 1%. But a class flips just when
the error eats the margin between the two best scores, and every sample shows both a margin and
an error. So the rate is estimated from all pairs of the two.
"""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from jst.autotune.objective import Measurement
from jst.data.values import is_float
from jst.errors import DataError, JstError
from jst.metrics import Accuracy, ErrorMeter, class_scores
from jst.quantize.planning.search import MARGIN
from jst.tensors import Array, Reals, Sample

CONFIDENCE, _Z = 0.95, 1.645
_FLIP_MARGIN = 0.8  # the share of the allowed flips that the search spends
_FEWEST_SAMPLES, _MOST_SEARCHED = 8, 128
_TINY = 1e-30

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Bound:
    """With `min_agreement`, `tolerance` only binds the outputs that are not class scores."""

    tolerance: float
    min_agreement: float | None = None

    def __str__(self) -> str:
        agreement = f", agreement {self.min_agreement:g}" if self.min_agreement else ""
        return f"tolerance {self.tolerance:g}{agreement}"

    def tightened(self) -> "Bound":
        """The bound that the search keeps to, since new samples do a little worse."""
        agreement = self.min_agreement and 1 - (1 - self.min_agreement) * _FLIP_MARGIN
        return Bound(self.tolerance * MARGIN, agreement)


class Judge:
    """Holds outputs against their references.

    `logits` maps an output to the name under which its scores come before a Softmax or Sigmoid.
    The references in `others` only add to what is known of the margins. `error_of` picks
    the measure that the tolerance bounds.
    """

    def __init__(
        self,
        bound: Bound,
        references: Sequence[Outputs],
        logits: Mapping[str, str] | None = None,
        others: Sequence[Outputs] = (),
        error_of: Callable[[Accuracy], float] = attrgetter("error"),
    ) -> None:
        self._error_of = error_of
        self._bound, self._references, self._logits = bound, references, logits or {}
        self._names = [name for name in references[0] if name not in self._logits.values()]
        scored = (name for name in self._names if bound.min_agreement)
        self._margins = {
            name: _Margins([each[self._logits.get(name, name)] for each in (*references, *others)])
            for name in scored
            if is_float(references[0][name].dtype) and class_scores(references[0][name]) is not None
        }
        if bound.min_agreement and not self._margins:
            raise JstError(
                "--min-agreement needs an output of class scores, and this model has none.",
                "Bound the error with --tolerance instead.",
            )

    def __call__(self, cost: float, actuals: Iterable[Outputs]) -> Measurement:
        """The measurement of a model that costs so much, and gave these outputs."""
        meter, scores = ErrorMeter(), {name: list[Array]() for name in self._margins}
        unscored = ErrorMeter()
        for reference, actual in zip(self._references, actuals, strict=True):
            wanted = {name: reference[name] for name in self._names}
            meter.add(wanted, actual)
            if scores:
                rest = {n: x for n, x in wanted.items() if n not in scores and is_float(x.dtype)}
                unscored.add(rest, actual)
            for name, seen in scores.items():
                seen.append(actual[self._logits.get(name, name)])
        result, bound = meter.result(), self._bound
        if bound.min_agreement is None or math.isinf(result.error):
            return Measurement(cost, result.error, self._error_of(result) / bound.tolerance)
        counted = most_agreement(result.top1_agreement or 0.0, result.samples)
        agreement = min(counted, *(1 - self._margins[n].flip_rate(x) for n, x in scores.items()))
        error_load = self._error_of(unscored.result()) / bound.tolerance
        load = max((1 - agreement) / (1 - bound.min_agreement), error_load)
        return Measurement(cost, result.error, load, agreement)


def hold_back(samples: Sequence[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """The samples that the search sees, and the quarter or more that it does not."""
    if len(samples) < _FEWEST_SAMPLES:
        raise DataError(
            f"Autotune needs at least {_FEWEST_SAMPLES} samples, and has {len(samples)}.",
            "Give more typical inputs with -d: a few dozen, or better a few hundred.",
        )
    order = random.Random(seed).sample(range(len(samples)), len(samples))
    count = min(len(samples) * 3 // 4, _MOST_SEARCHED)
    return [samples[i] for i in sorted(order[:count])], [samples[i] for i in sorted(order[count:])]


def most_agreement(share: float, samples: int) -> float:
    """Clopper and Pearson's one-sided upper bound on an agreement that was counted."""
    from scipy.special import betaincinv

    agreed, flipped = share * samples, (1 - share) * samples
    return float(betaincinv(agreed + 1, flipped, CONFIDENCE)) if flipped else 1.0


class _Margins:
    """How far the reference's best class leads the next, on each row of scores."""

    def __init__(self, references: Sequence[Array]) -> None:
        self._shares = all(((x >= 0) & (x <= 1)).all() for x in references)
        self._exclusive = all(
            np.allclose(self._stack([x]).sum(1), 1, atol=0.01) for x in references
        )
        rows = self._rows(references)
        self._best = rows.argmax(axis=1)
        self._leads = self._lead(rows)
        self._sorted = np.sort(self._leads[self._leads > 0])

    def flip_rate(self, actuals: Sequence[Array]) -> float:
        """An upper confidence bound on the share of rows whose class changes.

        It takes margins to be no denser near zero than over their lowest quarter, and an error
        to be as likely to widen a margin as to narrow it, whatever the margin's size.
        """
        leads = self._lead(self._rows(actuals))
        errors = np.abs(leads - self._leads[: len(leads)])
        count, mean = len(self._sorted), float(errors.mean())
        if not count or not 0 < mean < math.inf:
            return 0.0 if mean == 0 else 1.0
        lowest = max(1, count // 4)
        variance = (1 - lowest / count) / lowest + errors.var() / mean**2 / len(errors)
        density = lowest / count / self._sorted[lowest - 1] * math.exp(_Z * math.sqrt(variance))
        seen = np.searchsorted(self._sorted, errors, side="right") / count
        return min(1.0, float(np.maximum(density * errors, seen).mean()) / 2)

    def _rows(self, outputs: Sequence[Array]) -> Reals:
        """Probabilities hide both margin and error where they saturate; their logits do not."""
        rows = self._stack(outputs)
        if not self._shares:
            return rows
        rest = 1.0 if self._exclusive else np.maximum(1 - rows, _TINY)
        return np.asarray(np.log(np.maximum(rows, _TINY) / rest))

    @staticmethod
    def _stack(outputs: Sequence[Array]) -> Reals:
        return np.concatenate([np.asarray(class_scores(x), np.float64) for x in outputs])

    def _lead(self, rows: Reals) -> Reals:
        chosen = np.arange(rows.shape[1]) == self._best[: len(rows), None]
        return np.asarray(rows[chosen] - np.where(chosen, -np.inf, rows).max(axis=1))
