"""`jst quantize`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

import jst
from jst.autotune.options import AutotuneOptions
from jst.cli.autotune import autotune_options
from jst.cli.options import CalibrationData, Flags, Model, ModelOutputPath, compile_command
from jst.cli.output import Report
from jst.cli.quantize_options import Quantizing

_TUNE = "Search for the cheapest widths, layer by layer."
_AUTOTUNE = typer.Option("--autotune", help=_TUNE, rich_help_panel="Autotune")
_SEARCH = Flags(autotune_options, only=("pattern_cache", "min_agreement", "backend"))


def quantize(
    model: Model,
    output: ModelOutputPath = None,
    data: CalibrationData = None,
    *,
    options: Quantizing,
    autotune: Annotated[bool, _AUTOTUNE] = False,
    search: Annotated[AutotuneOptions, _SEARCH.option],
) -> Report:
    """Rewrite a float model to exact int64 operators, and measure the error."""
    tuned = search if autotune or search.pattern_cache or search.min_agreement else None
    result = jst.quantize_model(model, output, data=data, options=options, autotune=tuned)
    return Report(
        {"output": result.path, **accuracy_fields(result)},
        [f"Wrote {result.path}.", *describe(result)],
        compile_command(result.path, search.backend),
    )


def accuracy_fields(result: "jst.QuantizeResult") -> dict[str, Any]:
    """The JSON keys that say how a model was quantized and how well."""
    accuracy = result.accuracy
    return {
        "error": accuracy and accuracy.error,
        "top1_agreement": accuracy and accuracy.top1_agreement,
        "worst_column": accuracy and accuracy.worst_column and asdict(accuracy.worst_column),
        "worst_sample": accuracy and accuracy.worst_sample and asdict(accuracy.worst_sample),
        **{key: note for key, note in result.notes.items() if not key.endswith("_factors")},
    }


def describe(result: "jst.QuantizeResult") -> list[str]:
    """The same in words, ending with the error."""
    from jst.quantize.measure import describe_bands

    notes, accuracy = result.notes, result.accuracy
    if notes["mode"] == "uniform":
        limit = f", values checked to ±{notes['limit']:g}" if "limit" in notes else ""
        how = f"One scale, {notes['scale']}{limit}. Data (-d) alone gives a cheaper circuit."
    elif notes["mode"] == "autotuned":
        saving = f"{notes['plain_constraints']:,} to {notes['constraints']:,}"
        how = f"Widths tuned layer by layer: from {saving} {notes['backend']} constraints."
    else:
        unit = "column" if "column_factors" in notes else "tensor"
        how = f"A scale per {unit}, activations of about {notes['bits']} bits."
    if accuracy is None:
        return [
            how,
            *describe_bands(notes),
            "The error was not measured. Give typical inputs with -d.",
        ]
    kind = "calibration" if notes["calibration_samples"] else "random"
    kind = "held-back" if accuracy.samples < notes["calibration_samples"] else kind
    lines = [how, *describe_bands(notes), *accuracy.worst_cases()]
    if notes["probes"]:
        probes = f"{notes['probes']} probes from across the checked ranges"
        lines.append(f"The worst of {probes} is off by {notes['probe_error']:g}.")
    return [*lines, accuracy.summary(kind)]
