"""Finds the fewest bits at which the int64 model stays within the tolerance."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jst import progress
from jst.data.metrics import ErrorMeter
from jst.errors import DataError, OutOfRangeError
from jst.int64.evaluate import evaluate
from jst.int64.graph import Graph, NoRoomError
from jst.quantize.calibration import Ranges, trace_real
from jst.quantize.options import QuantizeOptions
from jst.quantize.planning.planner import Planner
from jst.quantize.planning.precision import Calibrated, Widths
from jst.quantize.real import Function, RealGraph, Value
from jst.tensors import Array, Sample, TensorSpec

FEWEST_BITS, FIRST_BITS, MOST_BITS = 8, 12, 28
MARGIN = 0.6
"""The share of the tolerance that the search spends. New samples do a little worse."""

_SEARCH_SAMPLES = 64

Pairs = list[tuple[Sample, dict[str, Array]]]


@dataclass(frozen=True)
class Study:
    """A lowered model with its calibration, from which int64 graphs of any widths are planned."""

    graph: RealGraph
    ranges: Ranges
    options: QuantizeOptions
    depths: Mapping[str, int]
    """How many terms each layer adds up for one result."""

    def precision(self, widths: Widths, layers: Mapping[str, Widths] | None = None) -> Calibrated:
        """The choice of scales at these widths."""
        return Calibrated(self.graph, self.ranges, self.options, self.depths, widths, layers)

    def plan(
        self, widths: Widths, layers: Mapping[str, Widths] | None = None, *, watch: bool = False
    ) -> Graph:
        """The graph at these widths. With `watch`, it also outputs the `watched` values."""
        planner = Planner(self.graph, self.precision(widths, layers))
        return planner.plan(self.watched if watch else ())

    @cached_property
    def watched(self) -> list[tuple[TensorSpec, Value]]:
        """The real-valued outputs, and for integer ones the last reals that decide them."""
        found: dict[Value, None] = {}
        pending, seen = list(self.graph.outputs.values()), set()
        while pending:
            value = pending.pop()
            if value not in seen and value.constant is None:
                seen.add(value)
                if value.integer:
                    pending += value.operands
                else:
                    found[value] = None
        real = np.dtype(np.float64)
        return [(TensorSpec(f"\0{i}", real, x.shape), x) for i, x in enumerate(found)]

    def reference(self, sample: Sample) -> dict[str, Array]:
        """The `watched` values in float64."""
        names = {value: spec.name for spec, value in self.watched}
        return {names[x]: array for x, array in trace_real(self.graph, sample) if x in names}


def fewest_bits(study: Study, samples: Sequence[Sample]) -> int:
    """The activation bits to use: the fewest that meet the margin, else the most accurate."""
    count = min(len(samples), _SEARCH_SAMPLES)
    chosen = [samples[index * len(samples) // count] for index in range(count)]
    pairs = [(sample, study.reference(sample)) for sample in chosen]
    blends = [(sample, study.reference(sample)) for sample in blends_of(study, chosen)]

    def error_at(bits: int) -> float:
        error = _error(study, Widths.of(bits), pairs, blends)
        progress.note(f"Trying {bits} bits: error {error:.2g}")
        return error

    return _descend(error_at, study.options.tolerance * MARGIN)


def blends_of(study: Study, samples: Sequence[Sample]) -> list[Sample]:
    """Mixtures of neighbouring samples, for models with a function such as Softmax.

    Such a function hides the error wherever it saturates, as it does on most real samples.
    Mixtures are ambiguous, so they find its steep part, which new samples will find too.
    """
    graph = study.graph
    smooth = any(isinstance(value.op, Function) for value in graph.values())
    if not smooth or graph.quantized or any(value.integer for value in graph.inputs.values()):
        return []
    blends: list[Sample] = []
    for a, b in itertools.pairwise(samples):
        blend = {name: (0.53 * a[name] + 0.47 * b[name]).astype(a[name].dtype) for name in a}
        with suppress(DataError):
            if all(np.isfinite(array).all() for _, array in trace_real(graph, blend)):
                blends.append(blend)
    return blends


def _error(study: Study, widths: Widths, pairs: Pairs, blends: Pairs) -> float:
    meter = ErrorMeter()

    def add(sample: Sample, reference: dict[str, Array]) -> None:
        outputs = evaluate(graph, sample)
        reals = {p.spec.name: p.decode(outputs[p.spec.name]) for p in graph.outputs}
        meter.add(reference, reals)

    try:
        graph = study.plan(widths, watch=True)
        for pair in pairs:
            add(*pair)
        for pair in blends:
            with suppress(OutOfRangeError):
                add(*pair)
    except NoRoomError:
        return math.nan
    except OutOfRangeError:
        return math.inf
    return meter.result().error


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
