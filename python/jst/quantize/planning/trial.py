"""Tries widths on some samples, against the real graph in float64."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from jst.data.metrics import ErrorMeter
from jst.encoding import Encoding
from jst.errors import DataError, OutOfRangeError
from jst.int64.graph import NoRoomError, Port
from jst.quantize.batches import evaluate_all
from jst.quantize.calibration import trace_all
from jst.quantize.planning.precision import Widths
from jst.quantize.planning.saturation import last_functions, unseen_slope
from jst.quantize.planning.sharp import jumps
from jst.quantize.planning.study import Study
from jst.quantize.real import Function, Quotient, RealGraph, Step, Value
from jst.quantize.vocabulary import changed_tokens, token_scores
from jst.tensors import Array, Sample, TensorSpec

_ENOUGH_BLENDS = 63
_LARGEST_DECISION = 4096  # more comparisons at once are an activation or a mask
_TIE = 2.0**-20  # a margin this small for its tensor is rounding noise in the float model too

Arrays = Mapping[Value, Array]


@dataclass(frozen=True)
class Outcome:
    """What some widths give. Errors are NaN if int64 has no room, and infinite out of range."""

    error: float
    """As a share of the peak of each output, and of each value that decides a label."""
    own_error: float
    """As a share of the size of each output column, in a typical sample."""
    flip_risk: float = 0.0
    """A high estimate of the share of comparisons that fall the other way on new samples."""


class Trial:
    """Some samples, and what the real graph makes of them."""

    def __init__(self, study: Study, samples: Sequence[Sample], blends: Sequence[Sample] = ()):
        self._study, self._required = study, len(samples)
        outputs = study.graph.outputs.values()
        self._outputs = [x for x in study.watched if x in outputs]
        steps = (x for x in study.graph.values() if isinstance(x.op, Step))
        self._margins = [
            x
            for step in steps
            for x in step.operands
            if not x.integer and 0 < x.size <= _LARGEST_DECISION
        ]
        self._jumps = {x.operands[0] for x in jumps(study.graph.values(), study.ranges)}
        functions = [] if study.graph.quantized else last_functions(study.graph)
        watched = [*study.watched, *self._margins, *(x.operands[0] for x in functions)]
        self._names = {x: f"\0{i}" for i, x in enumerate(watched)}
        self._tokens = token_scores(study.graph.values(), self._outputs)
        self._samples = [*samples, *blends]
        self._wanted = self._references()
        self._slopes = [
            (x.operands[0], unseen_slope(x, [wanted[x.operands[0]] for wanted in self._wanted]))
            for x in functions
        ]

    def run(self, widths: Widths) -> Outcome:
        """Plan at these widths, and run every sample. Blends may be out of range."""
        try:
            pairs = self._results(widths)
        except NoRoomError:
            return Outcome(math.nan, math.nan)
        except OutOfRangeError:
            return Outcome(math.inf, math.inf)
        deciders, outputs = ErrorMeter(), ErrorMeter()
        for wanted, got in pairs:
            deciders.add(
                *({self._names[x]: y[x] for x in self._study.watched} for y in (wanted, got))
            )
            outputs.add(self._as_outputs(wanted), self._as_outputs(got))
        risks = (_flip_risk(x, pairs, each_counts=x in self._jumps) for x in self._margins)
        hidden = (slope * _usual_error(x, pairs) for x, slope in self._slopes if slope)
        tokens = (changed_tokens((_own(x, a), _own(x, b)) for a, b in pairs) for x in self._tokens)
        own_error = max([outputs.result().strict_error, *hidden, *tokens])
        return Outcome(deciders.result().error, own_error, max(risks, default=0.0))

    def _references(self) -> list[Arrays]:
        rows: dict[Value, list[Array]] = {x: [] for x in self._names}
        for value, array in trace_all(self._study.graph, self._samples):
            if value in rows:
                rows[value] += map(np.asarray, array)
        return [{x: rows[x][index] for x in rows} for index in range(len(self._samples))]

    def _as_outputs(self, arrays: Arrays) -> dict[str, Array]:
        return {self._names[x]: _own(x, arrays) for x in self._outputs}

    def _results(self, widths: Widths) -> list[tuple[Arrays, Arrays]]:
        (graph, planner), real = self._study.planned(widths), np.dtype(np.float64)
        ports = {
            x: Port(TensorSpec(name, real, x.shape), Encoding(), planner.held(x))
            for x, name in self._names.items()
        }
        graph = replace(graph, outputs=(*graph.outputs, *ports.values()))
        pairs: list[tuple[Arrays, Arrays]] = []
        for index, (_, results) in enumerate(evaluate_all(graph, self._samples)):
            if results is not None:
                got = {x: results[p.spec.name] / float(p.tensor.scale) for x, p in ports.items()}
                pairs.append((self._wanted[index], got))
            elif index < self._required:
                raise OutOfRangeError(f"Sample {index} is out of range.")
        return pairs


def _own(value: Value, arrays: Arrays) -> Array:
    """The model's own value, without its columns' factors."""
    return arrays[value] if value.factors is None else arrays[value] / value.factors


def _usual_error(value: Value, pairs: Sequence[tuple[Arrays, Arrays]]) -> float:
    gaps = [np.abs(got[value] - wanted[value]).max(initial=0) for wanted, got in pairs]
    return float(np.quantile(gaps, 0.9, method="lower"))


def _flip_risk(
    margin: Value, pairs: Sequence[tuple[Arrays, Arrays]], *, each_counts: bool
) -> float:
    """Few samples show few flips. But each shows how much of its margin the error takes."""
    wanted, got = (np.array([pair[side][margin].ravel() for pair in pairs]) for side in (0, 1))
    clear = np.abs(wanted) > _TIE * np.median(np.abs(wanted), axis=0)
    taken = np.minimum(np.abs(got - wanted) / np.where(clear, np.abs(wanted), np.inf), 1)
    return float((taken.max(axis=1) if each_counts else taken).mean())


def blends_of(study: Study, samples: Sequence[Sample]) -> list[Sample]:
    """Mixtures of two samples, for models with a function such as Softmax.

    Such a function hides the error wherever it saturates, as it does on most real samples.
    Mixtures are ambiguous, so they find its steep part, which new samples will find too.
    """
    graph = study.graph
    reals = {spec.name for spec, value in graph.inputs.items() if not value.integer}
    curved = any(isinstance(value.op, Function | Quotient) for value in graph.values())
    if not curved or graph.quantized or not reals:
        return []
    # Where samples are few, each is mixed with several others.
    distances = range(1, 4 if 8 < len(samples) <= _ENOUGH_BLENDS else 2)
    pairs = [pair for d in distances for pair in zip(samples, samples[d:], strict=False)]
    blends: list[Sample] = [
        {**a, **{n: (0.53 * a[n] + 0.47 * b[n]).astype(a[n].dtype) for n in reals}}
        for a, b in pairs[: max(len(samples), _ENOUGH_BLENDS)]
    ]
    return blends if _are_finite(graph, blends) else [x for x in blends if _are_finite(graph, [x])]


def _are_finite(graph: RealGraph, samples: Sequence[Sample]) -> bool:
    with suppress(DataError):
        return all(np.isfinite(array).all() for _, array in trace_all(graph, samples))
    return False
