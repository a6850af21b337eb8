"""A surgery from start to end: operate, check the result, run it beside the original."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from jst import progress
from jst.data.samples import DataSource, read_samples
from jst.errors import ModelError
from jst.graph.io import check_model, input_specs, load_model
from jst.graph.nodes import all_values, describe, is_op, static_shape
from jst.graph.passes.base import why_left
from jst.metrics import Accuracy
from jst.tensors import Sample
from jst.tools.equivalence import Baseline, worst_error
from jst.tools.surgery.hardware import Violation, find_violations
from jst.tools.surgery.options import QdqClip, SurgeryOptions
from jst.tools.surgery.registry import PIPELINE, Surgery

_log = logging.getLogger(__name__)

_TOLERANCE = 1e-4
_HALF_TOLERANCES = {ir.DataType.FLOAT16: 2.0**-8, ir.DataType.BFLOAT16: 2.0**-5}
_COLUMN_SLACK = 16  # A column may be much smaller than the terms that were summed into it.
_REPORT = "Run the transforms one at a time to find the one at fault, and report it."


@dataclass(frozen=True)
class SurgeryResult:
    """A checked model, and how it compares with the original."""

    model: ir.Model
    accuracy: Accuracy
    tolerance: float
    nodes_before: int
    skipped: Sequence[str]
    """Each node that a transform matched and left, with the reason."""
    violations: Sequence[Violation] | None
    """After the pipeline, the nodes that still break a hardware limit."""


def operate(
    surgery: Surgery, original: ir.Model, data: DataSource | None, options: SurgeryOptions
) -> SurgeryResult:
    """Apply a surgery to a copy of a model. A result that is invalid or differs is an error."""
    shapes = dict(options.input_shapes)
    samples: Sequence[Sample] | None
    samples = None if data is None else read_samples(data, input_specs(original, shapes))
    if samples is not None and surgery.name == PIPELINE:
        shapes = {name: array.shape for name, array in samples[0].items()} | shapes
    model = surgery(load_model(original), replace(options, input_shapes=shapes))
    _keep_declared_outputs(original, model)
    _report_fixed_inputs(original, model, options)
    with progress.stage("Checking the result"):
        _check_valid(surgery, original, model)
        accuracy = Baseline(original, samples, specs=input_specs(model)).compare(model)
    tolerance = _default_tolerance(original) if options.tolerance is None else options.tolerance
    _check_unchanged(surgery, accuracy, tolerance, _remedy(original, model, options))
    skipped = [f"{describe(node)}: {why}" for node in model.graph if (why := why_left(node))]
    violations = find_violations(model, options.target) if surgery.name == PIPELINE else None
    return SurgeryResult(model, accuracy, tolerance, len(original.graph), skipped, violations)


def _keep_declared_outputs(original: ir.Model, model: ir.Model) -> None:
    """Give back the names of unknown dimensions, which a Reshape loses."""
    for old, new in zip(original.graph.outputs, model.graph.outputs, strict=True):
        if static_shape(new) is None and old.shape is not None:
            new.shape = old.shape


def _report_fixed_inputs(original: ir.Model, model: ir.Model, options: SurgeryOptions) -> None:
    for old, new in zip(input_specs(original), input_specs(model), strict=True):
        if old.shape != new.shape and new.name not in options.input_shapes:
            _log.warning(
                "Input '%s' now has the static shape %s; --input-shape chooses another.",
                new.name,
                list(new.shape),
            )


def _check_valid(surgery: Surgery, original: ir.Model, model: ir.Model) -> None:
    try:
        check_model(model)
    except ModelError as error:
        check_model(original)
        raise ModelError(
            f"{surgery.name} broke the model, so nothing was written. {error.message}",
            _REPORT,
        ) from error
    for old, new in zip(original.graph.outputs, model.graph.outputs, strict=True):
        if old.name != new.name or old.dtype not in (None, new.dtype):
            raise ModelError(
                f"{surgery.name} changed the name or type of the output '{old.name}', "
                "so nothing was written.",
                _REPORT,
            )


def _default_tolerance(model: ir.Model) -> float:
    types = {value.dtype for value in all_values(model.graph)}
    return max((t for dtype, t in _HALF_TOLERANCES.items() if dtype in types), default=_TOLERANCE)


def _check_unchanged(surgery: Surgery, accuracy: Accuracy, tolerance: float, remedy: str) -> None:
    changes = [
        f"'{name}' differs in {1 - share:.2%} of its values, and must match exactly"
        for name, share in accuracy.label_agreement.items()
        if share < 1
    ] + [
        f"'{name}' has an error of {error:.3g}, over the tolerance of {tolerance:.3g}"
        for name, error in accuracy.per_output.items()
        if error > tolerance
    ]
    worst = accuracy.worst_sample
    if not changes and worst and worst_error(accuracy, _COLUMN_SLACK) > tolerance:
        changes = [f"{worst.place} is off by {worst.error:.3g} of its own size"]
    if changes:
        raise ModelError(
            f"{surgery.name} changed the outputs, so nothing was written: "
            f"{'; '.join(changes[:3])}.",
            remedy,
        )


def _remedy(original: ir.Model, model: ir.Model, options: SurgeryOptions) -> str:
    before, after = (
        sum(is_op(node, "QuantizeLinear") for node in each.graph) for each in (original, model)
    )
    remedies = ["To accept a small error in a float output, raise --tolerance."]
    if after < before:
        remedies.append(
            "A removed Q→DQ pair no longer rounds: --qdq-chain-limit 0 keeps the pairs."
        )
    if after < before and options.qdq_clip != QdqClip.ALL:
        remedies.append("--qdq-clip all keeps their saturation.")
    return " ".join(remedies)
