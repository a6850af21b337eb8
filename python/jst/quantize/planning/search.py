"""Finds the fewest bits at which the int64 model stays within the tolerance."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from jst import progress
from jst.quantize.calibration import calibrate
from jst.quantize.optimize.balance import balance
from jst.quantize.optimize.columns import Columns
from jst.quantize.planning.precision import Widths
from jst.quantize.planning.study import Study
from jst.quantize.planning.trial import Outcome, Trial, blends_of
from jst.quantize.real import Value
from jst.tensors import Sample

FEWEST_BITS, FIRST_BITS, MOST_BITS = 8, 12, 28
MARGIN = 0.6
"""The share of the tolerance that the search spends. New samples do a little worse."""
RISKY = 4
"""The estimate of flipped comparisons errs high by about this factor."""

_SEARCH_SAMPLES, _BALANCE_SAMPLES = 64, 8
_SEARCH_WEIGHTS = 2**28  # a larger model is tried on fewer samples, and at fewer widths
_BALANCE_BITS = 14
_MOST_FLIP_BITS = 4
_TINY_MODEL, _TINY_FLIP_BITS = 32, 5  # tensors this narrow can afford more bits for a label
_LAST_RESORTS = (20, 22, 24, 26, 28)


def fewest_bits(study: Study, samples: Sequence[Sample]) -> tuple[int, Outcome]:
    """The activation bits to use: the fewest that meet the margin, else the most accurate."""
    weights = sum(x.size for x in study.graph.values() if x.constant is not None)
    count = min(max(_SEARCH_WEIGHTS // max(weights, 1), _BALANCE_SAMPLES), _SEARCH_SAMPLES)
    chosen, goal = _spread(samples, count), study.options.tolerance * MARGIN
    trial = Trial(study, chosen, blends_of(study, chosen))

    @cache
    def outcome_at(bits: int) -> Outcome:
        outcome = trial.run(Widths.of(bits))
        progress.note(f"Trying {bits} bits: error {max(outcome.error, outcome.own_error):.2g}")
        return outcome

    def error_at(bits: int) -> float:
        return _error(outcome_at(bits), study, len(chosen))

    last_resorts = () if study.graph.quantized else _LAST_RESORTS
    bits = _descend(error_at, goal, last_resorts, thorough=count == _SEARCH_SAMPLES)
    risk = outcome_at(bits).flip_risk
    spare = _TINY_FLIP_BITS if _is_tiny(study) else 0
    if risk > goal / 2**spare and not study.graph.quantized:
        more = min(math.ceil(math.log2(risk / goal)), _MOST_FLIP_BITS) + spare
        for finer in (min(bits + more, MOST_BITS), *_LAST_RESORTS[-2:]):
            helps = outcome_at(finer).flip_risk < 0.8 * outcome_at(bits).flip_risk
            if helps and error_at(finer) <= max(goal, error_at(bits)):
                bits = finer
            if outcome_at(bits).flip_risk <= RISKY * study.options.tolerance:
                break
    return bits, outcome_at(bits)


def _is_tiny(study: Study) -> bool:
    reals = (x for x in study.graph.values() if x.constant is None and not x.integer)
    return max((x.size for x in reals), default=0) <= _TINY_MODEL


def with_column_scales(
    study: Study, columns: Mapping[Value, Columns], samples: Sequence[Sample]
) -> Study:
    """The study with scales by column, if a table needs them or they save two bits.

    They are not free: each column's checked range narrows to suit its own peak.
    """
    balanced = balance(study.graph, columns, ports=study.options.input_range is None)
    if balanced is None:
        return study
    if not balanced.needed:
        plain_error = _first_error(study, samples)
        if plain_error <= study.options.tolerance * MARGIN * 2.0 ** (FIRST_BITS - _BALANCE_BITS):
            return study
        if any(x.factors is not None for x in balanced.graph.inputs.values()):
            # Saving bits is no reason to refuse an input that one range for all would hold.
            balanced = balance(study.graph, columns, ports=False)
            if balanced is None:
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
    study.forget()
    return max(outcome.error, outcome.own_error)


def _spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    count = min(len(samples), most)
    return [samples[index * len(samples) // count] for index in range(count)]


def _error(outcome: Outcome, study: Study, samples: int) -> float:
    """The worst of many columns in many samples is cautious enough to need no margin."""
    if study.graph.quantized:
        return outcome.error
    return max(outcome.error, outcome.own_error * (MARGIN if samples >= _SEARCH_SAMPLES else 1))


def _descend(
    error_at: Callable[[int], float], goal: float, last_resorts: Sequence[int], *, thorough: bool
) -> int:
    """Bracket the answer, guessing that each bit halves the error. NaN means too many bits."""
    errors: dict[int, float] = {}
    low, high, bits = FEWEST_BITS, MOST_BITS, FIRST_BITS
    while low <= high:
        error = errors[bits] = error_at(bits)
        if error > goal:
            low = bits + 1
        elif error > goal / 2 and not thorough:
            break
        else:
            high = bits - 1
        jump = round(math.log2(error / goal)) if 0 < error < math.inf else 4 if error > 0 else -4
        bits = min(max(bits + jump, low), high)
    # Near int64's limit more bits can do harm, so a jump may have passed over the answer.
    for bits in last_resorts:
        if not any(error <= goal for error in errors.values()):
            errors[bits] = error_at(bits)
    passing = [bits for bits, error in errors.items() if error <= goal]
    finite = {bits: error for bits, error in errors.items() if error < math.inf}
    close = [bits for bits, error in finite.items() if error <= 1.25 * min(finite.values())]
    return min(passing or close or [FIRST_BITS])
