"""Autocast from end to end."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx_ir as ir

from jst import progress
from jst.data.metrics import Accuracy
from jst.data.samples import DataSource, read_samples
from jst.errors import JstError, ModelError
from jst.files import StrPath
from jst.graph.io import (
    ModelSource,
    check_model,
    input_specs,
    load_model,
    weight_bytes,
    weight_files,
)
from jst.graph.nodes import schema_of
from jst.graph.normalize import DropDanglingOutputs
from jst.graph.reference import RoundAfterEachNode
from jst.graph.runtime import resolve_providers
from jst.tensors import Sample
from jst.tools.autocast.calibrate import calibrate, learn_types
from jst.tools.autocast.convert import convert
from jst.tools.autocast.options import AutocastOptions
from jst.tools.autocast.rules import Verdict, classify
from jst.tools.autocast.sanitize import sanitize
from jst.tools.autocast.tolerance import nodes_to_raise
from jst.tools.autocast.zipmaps import ZipMaps, find_zipmaps
from jst.tools.equivalence import Baseline

_log = logging.getLogger(__name__)

_LARGE_ERROR = 0.1
_RANKING_SAMPLES = 8
_MOST_NODES_AS_RUN = 2000  # ONNX Runtime takes quadratic time to load fp16 nodes on a CPU.


@dataclass(frozen=True)
class MixedModel:
    """A converted model, with what was decided and measured."""

    model: ir.Model
    low_nodes: Sequence[str]
    fp32_nodes: Mapping[str, str]
    """Why each node that computes on floats stayed in FP32, by name."""
    accuracy: Accuracy | None
    """Against the original; None if that cannot be run."""
    zipmaps: ZipMaps
    weight_files: Collection[StrPath]
    """The original's external data."""
    is_large: bool
    """Whether the original was over 2 GiB, so that the result's weights go to a second file."""


def mix_precision(
    source: ModelSource, data: DataSource | None, options: AutocastOptions, least_opset: int = 0
) -> MixedModel:
    """Convert a model, check the result and measure it against the original."""
    resolve_providers(options.providers)
    original = DropDanglingOutputs()(load_model(source)).model
    zipmaps = find_zipmaps(source, original)
    samples = None if data is None else read_samples(data, input_specs(original), exact_rank=True)
    model = load_model(original)
    with progress.stage("Sanitising"):
        sanitize(model, options, least_opset)
    baseline, ranges = _baseline(original, model, samples, options), {}
    if baseline is not None:
        learn_types(model, baseline.samples[0], options.providers)
        if options.data_max < math.inf:
            ranges = calibrate(model, samples or baseline.samples[:1], options.providers)
    verdict = classify(model, options, ranges)
    if baseline is not None and options.tolerance is not None:
        _fit_tolerance(verdict, model, original, options, baseline)
    with progress.stage(f"Converting to {options.low_precision_type}"):
        result = convert(model, verdict.low, original, options)
        check_model(result)
    accuracy = None if baseline is None else _measure(baseline, result, options)
    if accuracy is not None and options.tolerance is None and accuracy.error > _LARGE_ERROR:
        fault = "overflows or gives NaN" if accuracy.error == math.inf else "has a large error"
        _log.warning("The result %s. With --tolerance, the nodes at fault stay FP32.", fault)
    return MixedModel(
        result,
        verdict.low,
        verdict.fp32,
        accuracy,
        zipmaps,
        weight_files(original),
        weight_bytes(original) >= 2**31,
    )


def _measure(baseline: Baseline, model: ir.Model, options: AutocastOptions) -> Accuracy:
    """The worse of the model as ONNX Runtime runs it, and as hardware that rounds would."""
    variants = [RoundAfterEachNode()(load_model(model)).model]
    if len(model.graph) <= _MOST_NODES_AS_RUN and (
        options.low_precision_type == "fp16" or tuple(options.providers) != ("cpu",)
    ):
        variants.append(model)
    return max(map(baseline.compare, variants), key=lambda accuracy: accuracy.error)


def _baseline(
    original: ir.Model,
    sanitised: ir.Model,
    samples: Sequence[Sample] | None,
    options: AutocastOptions,
) -> Baseline | None:
    """The original's outputs, or the sanitised model's if only that one runs."""
    with suppress(ModelError):
        return Baseline(original, samples, providers=options.providers)
    try:
        return Baseline(sanitised, samples, providers=options.providers)
    except ModelError as error:
        if samples is not None or options.tolerance is not None:
            raise
        is_standard = all(schema_of(node, sanitised) for node in sanitised.graph.all_nodes())
        if options.data_max < math.inf and is_standard:
            raise ModelError(
                f"The model fails on random input. {error.message}",
                "Give calibration data with -d, or skip calibration with --data-max inf.",
            ) from error
        _log.warning("The result is neither calibrated nor measured. %s", error.message)
    return None


def _fit_tolerance(
    verdict: Verdict,
    model: ir.Model,
    original: ir.Model,
    options: AutocastOptions,
    baseline: Baseline,
) -> None:
    """Move nodes from `verdict.low` to `verdict.fp32` until the error is within the tolerance."""
    tolerance = options.tolerance or 0.0

    def error_without(raised: Collection[str]) -> float:
        low = set(verdict.low).difference(raised)
        mixed = convert(model, low, original, options, quiet=True)
        return _measure(baseline, mixed, options).error

    def sensitivity(low: Collection[str]) -> float:
        alone = convert(model, low, original, replace(options, keep_io_types=True), quiet=True)
        return baseline.compare(RoundAfterEachNode()(alone).model, limit=_RANKING_SAMPLES).error

    if error_without(()) <= tolerance:
        return
    candidates = [name for name in verdict.low if name not in verdict.included]
    if (least := error_without(candidates)) > tolerance:
        remedies = ["Raise --tolerance"]
        remedies += [] if options.keep_io_types else ["add --keep-io-types"]
        remedies += ["include fewer nodes"] if verdict.included else []
        raise JstError(
            f"The error is {least:.3g}, over the tolerance {tolerance:g}, "
            "even with every node that may be in FP32.",
            f"{', or '.join(remedies)}.",
        )
    raised = nodes_to_raise(candidates, sensitivity, lambda each: error_without(each) <= tolerance)
    verdict.low = [name for name in verdict.low if name not in raised]
    for name, error in raised.items():
        verdict.fp32[name] = f"the tolerance {tolerance:g} needs it: its sensitivity is {error:.2g}"
