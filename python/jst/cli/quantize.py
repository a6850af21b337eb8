"""`jst quantize`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import jst
from jst.backends import DEFAULT_COUNTER
from jst.cli import autotune_options as tuning
from jst.cli import quantize_options as flags
from jst.cli.options import (
    CalibrationData,
    ModelArgument,
    ModelOption,
    ModelOutputPath,
    compile_command,
    model_path,
)
from jst.cli.output import Report

if TYPE_CHECKING:
    from jst import QuantizeResult


def quantize(
    model: ModelArgument = None,
    model_option: ModelOption = None,
    output: ModelOutputPath = None,
    data: CalibrationData = None,
    tolerance: flags.Tolerance = flags.DEFAULTS.tolerance,
    headroom: flags.Headroom = flags.DEFAULT_HEADROOM,
    scale_base: flags.ScaleBase = flags.DEFAULTS.scale_base,
    scale_exponent: flags.ScaleExponent = None,
    input_range: flags.InputRange = None,
    input_shape: flags.InputShape = None,
    cut_at: flags.CutAt = None,
    no_rescale: flags.NoRescale = None,
    fix_input: flags.FixInput = None,
    autotune: tuning.Autotune = False,
    pattern_cache: tuning.PatternCache = None,
    min_agreement: tuning.MinAgreement = None,
    backend: tuning.BackendOption = DEFAULT_COUNTER,
) -> Report:
    """Rewrite a float model to exact int64 operators, and measure the error."""
    options = flags.quantize_options(
        tolerance,
        headroom,
        scale_base,
        scale_exponent,
        input_range,
        input_shape,
        cut_at,
        no_rescale,
        fix_input,
    )
    search = tuning.autotune_options(
        pattern_cache=pattern_cache, min_agreement=min_agreement, backend=backend
    )
    tuned = search if autotune or pattern_cache or min_agreement else None
    path = model_path(model, model_option)
    result = jst.quantize_model(path, output, data=data, options=options, autotune=tuned)
    return Report(
        {"output": result.path, **accuracy_fields(result)},
        [f"Wrote {result.path}.", *describe(result)],
        compile_command(result.path, backend),
    )


def accuracy_fields(result: "QuantizeResult") -> dict[str, Any]:
    """The JSON keys that say how a model was quantized and how well."""
    accuracy = result.accuracy
    return {
        "error": accuracy and accuracy.error,
        "top1_agreement": accuracy and accuracy.top1_agreement,
        "worst_column": accuracy and accuracy.worst_column and asdict(accuracy.worst_column),
        "worst_sample": accuracy and accuracy.worst_sample and asdict(accuracy.worst_sample),
        **{key: note for key, note in result.notes.items() if not key.endswith("_factors")},
    }


def describe(result: "QuantizeResult") -> list[str]:
    """The same in words, ending with the error."""
    from jst.quantize.bands import describe_bands

    notes, accuracy = result.notes, result.accuracy
    if notes["mode"] == "uniform":
        limit = f", values checked to ±{notes['limit']:g}" if "limit" in notes else ""
        how = f"One scale, {notes['scale']}{limit}. Data (-d) alone gives a cheaper circuit."
    elif notes["mode"] == "autotuned":
        saving = f"{notes['plain_constraints']:,} to {notes['constraints']:,}"
        how = f"Widths tuned layer by layer: from {saving} {notes['backend']} constraints."
    else:
        unit = "column" if "column_factors" in notes else "tensor"
        how = f"A scale per {unit}, {notes['bits']}-bit activations."
    if accuracy is None:
        return [
            how,
            *describe_bands(notes),
            "The error was not measured. Give typical inputs with -d.",
        ]
    kind = "calibration" if notes["calibration_samples"] else "random"
    kind = "held-back" if accuracy.samples < notes["calibration_samples"] else kind
    return [how, *describe_bands(notes), *accuracy.worst_cases(), accuracy.summary(kind)]
