"""Refuses a model that misses the tolerance, and warns of one that only seems to meet it."""

import logging
import math
from contextlib import suppress

from jst.data.metrics import Accuracy
from jst.errors import ModelError
from jst.int64.graph import Graph
from jst.quantize.job import Job
from jst.quantize.measure import NUDGE, float_session, jumpiness, meter_for
from jst.quantize.outliers import worst_outlier
from jst.quantize.planning.search import FIRST_BITS, RISKY

_log = logging.getLogger(__name__)


def judge(job: Job, graph: Graph, accuracy: Accuracy, *, calibrated: bool) -> None:
    """Raise or warn, as the measured accuracy deserves."""
    tolerance = job.study.options.tolerance
    searched = calibrated and not job.study.graph.quantized
    missed = accuracy.strict_error > tolerance
    risk = graph.notes.get("flip_risk", 0.0) / RISKY if searched else 0.0
    costly = searched and (missed or risk > tolerance or graph.notes["bits"] > FIRST_BITS + 2)
    outlier = worst_outlier(job.study.graph, job.samples) if costly else None
    if accuracy.error > tolerance:
        message = f"The error is {accuracy.error:.3g}, above the tolerance {tolerance:g}."
        if searched:
            worst = accuracy.worst_column
            where = f" It is worst in {worst.place}, on sample {worst.sample}." if worst else ""
            raise ModelError(
                f"{message}{where} More bits do not help, or do not fit in int64.",
                " ".join([*([str(outlier)] if outlier else []), _remedy(accuracy)]),
            )
        _log.warning(message)
    elif missed and job.samples:
        for shortfall in shortfalls(accuracy, tolerance):
            advice = " Data (-d) without --scale-exponent gives each column its own scale."
            _log.warning("%s%s", shortfall, "" if calibrated else advice)
    if risk > tolerance:
        _log.warning(
            "A comparison may fall the other way than in the float model on about %.0f%% of new "
            "samples, even with the most bits that help.",
            math.ceil(100 * risk),
        )
    if outlier:
        _log.warning("%s", outlier)
    if job.study.graph.quantized and job.samples:
        _warn_of_jumps(job, graph, max(accuracy.error, tolerance))
        _warn_of_saturation(job, graph)


def _warn_of_jumps(job: Job, graph: Graph, promised: float) -> None:
    """Roundings flip on few samples, so the calibration samples seldom show the worst of it."""
    jump = jumpiness(graph, job.reference, job.samples)
    if jump > promised:
        _log.warning(
            "The model is already quantized. Where one of its roundings falls the other way, a new "
            "sample may have an error of up to about %.2g: its own outputs jump that far when its "
            "inputs change by %.2f%%. If you have the float model, quantize that instead.",
            jump,
            100 * NUDGE,
        )


def _warn_of_saturation(job: Job, graph: Graph) -> None:
    """The error is against exact sums, but the user will compare with ONNX Runtime as it is."""
    meter = meter_for(graph)
    with suppress(ModelError):  # `job.reference` has warned if ONNX Runtime cannot load the model.
        plain = float_session(job.model, job.study.options.cut_at, saturate=True)
        for sample in job.samples:
            meter.add(job.reference(sample), plain.run(sample))
        if (error := meter.result().error) > job.study.options.tolerance:
            _log.warning(
                "On this processor ONNX Runtime's sums over int8 weights saturate, which gives its "
                "outputs an error of %.2g. jst computes them exactly. To compare the two, set "
                "ONNX Runtime's session option session.x64quantprecision to 1.",
                error,
            )


def _remedy(accuracy: Accuracy) -> str:
    if math.isinf(accuracy.error):
        return "The float model gives NaN or infinity there: leave that sample out."
    return (
        f"--tolerance {accuracy.error * 2:.2g} would accept the model, "
        "and `jst compare` then names the layer where the error enters."
    )


def shortfalls(accuracy: Accuracy, tolerance: float) -> list[str]:
    """A sentence for each label, and for the worst column, that misses the tolerance."""
    found = [
        f"'{name}' agrees with the float model on only {share:.2%} of its values."
        for name, share in accuracy.label_agreement.items()
        if 1 - share > tolerance
    ]
    column, sample = accuracy.worst_column, accuracy.worst_sample
    worst = column if column and column.error > tolerance else sample
    if worst and worst.error > tolerance:
        size = "its own peak" if worst is column else "its usual size"
        found.append(
            f"The tolerance {tolerance:g} holds only by the peak of the whole output: "
            f"on sample {worst.sample}, {worst.place} is off by {worst.error:.2g} of {size}."
        )
    return found
