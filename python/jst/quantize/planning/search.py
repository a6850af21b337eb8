"""Finds the fewest bits at which the int64 model stays within the tolerance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from jst import progress
from jst.quantize.calibration import calibrate
from jst.quantize.optimize.balance import balance
from jst.quantize.planning.precision import Widths
from jst.quantize.planning.study import Study
from jst.quantize.planning.trial import Outcome, Trial, blends_of
from jst.tensors import Sample

FEWEST_BITS, FIRST_BITS, MOST_BITS = 8, 12, 28
MARGIN = 0.6
"""The share of the tolerance that the search spends. New samples do a little worse."""

_SEARCH_SAMPLES, _BALANCE_SAMPLES = 64, 8
_BALANCE_BITS = 14
_MOST_FLIP_BITS = 4


def fewest_bits(study: Study, samples: Sequence[Sample]) -> int:
    """The activation bits to use: the fewest that meet the margin, else the most accurate."""
    chosen, tolerance = _spread(samples, _SEARCH_SAMPLES), study.options.tolerance
    trial = Trial(study, chosen, blends_of(study, chosen))
    outcomes: dict[int, Outcome] = {}

    def error_at(bits: int) -> float:
        outcomes[bits] = trial.run(Widths.of(bits))
        error = _error(outcomes[bits], study, len(chosen))
        progress.note(f"Trying {bits} bits: error {error:.2g}")
        return error

    bits = _descend(error_at, tolerance * MARGIN)
    if outcomes[bits].flip_risk <= tolerance or study.graph.quantized:
        return bits
    more = min(math.ceil(math.log2(outcomes[bits].flip_risk / tolerance)), _MOST_FLIP_BITS)
    finer = min(bits + more, MOST_BITS)
    return finer if error_at(finer) <= tolerance * MARGIN else bits


def with_column_scales(study: Study, samples: Sequence[Sample]) -> Study:
    """The study with scales by column, if a table needs them or they save two bits.

    They are not free: each column's checked range narrows to suit its own peak.
    """
    balanced = balance(study.graph, samples, ports=study.options.input_range is None)
    if balanced is None:
        return study
    if not balanced.needed:
        plain_error = _first_error(study, samples)
        if plain_error <= study.options.tolerance * MARGIN * 2.0 ** (FIRST_BITS - _BALANCE_BITS):
            return study
    other = replace(study, graph=balanced.graph, ranges=calibrate(balanced.graph, samples))
    if balanced.needed:
        return other
    # A handful of samples makes any columns look unlike.
    saving = 4 if len(samples) >= _BALANCE_SAMPLES else 256
    error = _first_error(other, samples)
    return other if error < math.inf and not plain_error <= saving * error else study


def _first_error(study: Study, samples: Sequence[Sample]) -> float:
    chosen = _spread(samples, _BALANCE_SAMPLES)
    outcome = Trial(study, chosen, blends_of(study, chosen)).run(Widths.of(_BALANCE_BITS))
    return max(outcome.error, outcome.own_error)


def _spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    count = min(len(samples), most)
    return [samples[index * len(samples) // count] for index in range(count)]


def _error(outcome: Outcome, study: Study, samples: int) -> float:
    """The worst of many columns in many samples is cautious enough to need no margin."""
    if study.graph.quantized:
        return outcome.error
    return max(outcome.error, outcome.own_error * (MARGIN if samples >= _SEARCH_SAMPLES else 1))


def _descend(error_at: Callable[[int], float], goal: float) -> int:
    """Bracket the answer, guessing that each bit halves the error. NaN means too many bits."""
    errors: dict[int, float] = {}
    low, high, bits = FEWEST_BITS, MOST_BITS, FIRST_BITS
    while low <= high:
        error = errors[bits] = error_at(bits)
        if error > goal:
            low = bits + 1
        else:
            high = bits - 1
        jump = round(math.log2(error / goal)) if 0 < error < math.inf else 4 if error > 0 else -4
        bits = min(max(bits + jump, low), high)
    passing = [bits for bits, error in errors.items() if error <= goal]
    finite = {bits: error for bits, error in errors.items() if error < math.inf}
    close = [bits for bits, error in finite.items() if error <= 1.25 * min(finite.values())]
    return min(passing or close or [FIRST_BITS])
