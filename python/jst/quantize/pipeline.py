"""The quantizer from end to end, in both its modes."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from jst.data.metrics import Accuracy
from jst.data.samples import DataSource, random_samples
from jst.errors import JstError, OutOfRangeError
from jst.graph.io import ModelSource
from jst.int64.graph import Graph, NoRoomError
from jst.quantize.job import Job, start_job
from jst.quantize.measure import measure
from jst.quantize.options import QuantizeOptions
from jst.quantize.outliers import worst_outlier
from jst.quantize.planning.planner import Planner
from jst.quantize.planning.precision import BLIND_LIMIT, Uniform, Widths
from jst.quantize.planning.search import MOST_BITS, fewest_bits
from jst.quantize.verdict import judge

_log = logging.getLogger(__name__)
_RANDOM_SAMPLES = 8
_DEFAULTS = QuantizeOptions()


@dataclass(frozen=True)
class Quantized:
    """An int64 graph and its measured accuracy, which is None if no random input could run."""

    graph: Graph
    accuracy: Accuracy | None


def quantize_graph(
    model: ModelSource, data: DataSource | None = None, options: QuantizeOptions = _DEFAULTS
) -> Quantized:
    """Quantize with a scale per tensor if there is data and no exponent, else with one scale."""
    return finish_job(start_job(model, data, options))


def finish_job(job: Job) -> Quantized:
    """Choose the scales, and measure the result against the float model."""
    options = job.study.options
    calibrated = bool(job.samples) and options.scale_exponent is None
    try:
        result = _calibrated(job) if calibrated else _uniform(job)
    except NoRoomError as error:
        if isinstance(options.headroom, str):
            remedy = "Narrow --input-range, raise --tolerance, or give --headroom a number."
        elif calibrated:
            remedy = _way_out(job)
        else:
            remedy = "Lower --headroom or --scale-exponent, or let data (-d) set the scales."
        raise NoRoomError(error.message, remedy) from error
    if result.accuracy is not None:
        judge(job, result.graph, result.accuracy, calibrated=calibrated)
    return result


def _calibrated(job: Job) -> Quantized:
    """The search saw some samples and our own float run; all samples and the model decide."""
    (first, outcome), tolerance = fewest_bits(job.study, job.samples), job.study.options.tolerance
    candidates = sorted({min(first + more, MOST_BITS) for more in (0, 1, 3, 6, 10)})
    results: list[tuple[Graph, Accuracy]] = []
    for bits in candidates[:1] if job.study.graph.quantized else candidates:
        try:
            graph = job.annotated(job.study.plan(Widths.of(bits)), mode="calibrated", bits=bits)
            results.append((graph, measure(graph, job.reference, job.samples)))
        except (NoRoomError, OutOfRangeError) as error:
            failure = error
        if results and results[-1][1].strict_error <= tolerance:
            break
    if not results:
        if isinstance(failure, OutOfRangeError) and job.study.options.input_range is None:
            cause, found = "Rounding errors outgrow a range.", failure.details.partition("\n")[0]
            details = f"{cause} {found}\n{_way_out(job)}"
            raise OutOfRangeError(f"{cause} {failure.message}", "", details)
        raise failure
    graph, accuracy = min(results, key=lambda result: _rank(result[1], tolerance))
    reached = accuracy.worst_sample.error if accuracy.worst_sample else accuracy.error
    notes = {"calibration_error": reached} if math.isfinite(reached) else {}
    notes |= {"flip_risk": outcome.flip_risk} if outcome.flip_risk else {}
    return Quantized(replace(graph, notes=graph.notes | notes), accuracy)


def _way_out(job: Job) -> str:
    outlier = worst_outlier(job.study.graph, job.samples)
    return str(outlier or "End the model before that place with --cut-at TENSOR.")


def _rank(accuracy: Accuracy, tolerance: float) -> tuple[bool, bool, float, float]:
    """Lower is better. One hopeless column must not hide what more bits do for the others."""
    strict = accuracy.strict_error
    octave = float(np.round(np.log2(strict))) if strict else -math.inf
    return accuracy.error > tolerance, strict > tolerance, octave, accuracy.error


def _uniform(job: Job) -> Quantized:
    graph = _widest_uniform(job)
    if job.samples:
        return Quantized(graph, measure(graph, job.reference, job.samples))
    low, high = job.study.options.input_range or (-1.0, 1.0)
    samples = random_samples(list(job.study.graph.inputs), _RANDOM_SAMPLES, low=low, high=high)
    try:
        accuracy = measure(graph, job.reference, samples)
    except JstError as error:
        _log.warning("The error could not be measured on random input. %s", error.message)
        return Quantized(graph, None)
    return Quantized(graph, accuracy if math.isfinite(accuracy.error) else None)


def _widest_uniform(job: Job) -> Graph:
    study, limit = job.study, BLIND_LIMIT
    while True:
        precision = Uniform(study.ranges, study.options, limit)
        try:
            graph = Planner(study.graph, precision).plan()
        except NoRoomError:
            if job.samples or precision.headroom is None or limit <= 1:
                raise
            limit /= 2
        else:
            notes = {} if job.samples or precision.headroom is None else {"limit": limit}
            return job.annotated(graph, mode="uniform", scale=int(precision.unit), **notes)
