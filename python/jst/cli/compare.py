"""`jst compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.backends import COUNTERS, DEFAULT_COUNTER
from jst.cli.options import ModelOption, compile_command
from jst.cli.output import Report, TextTable

_SHOWN_FLIPS = 20


def compare(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL INT64", help="The float and the int64 model.")
    ],
    data: Annotated[Path, typer.Option("-d", "--data", "--calibration-data", help="Samples.")],
    model_option: ModelOption = None,
    labels: Annotated[Path | None, typer.Option(help="Each sample's true class.")] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a page with plots.")] = None,
    backend: Annotated[
        str, typer.Option(metavar="|".join(COUNTERS), help="Whose constraints to count.")
    ] = DEFAULT_COUNTER,
) -> Report:
    """Show what quantizing did, per output and per layer."""
    paths = [model_option, *models] if model_option else models
    if len(paths) != 2:
        raise typer.BadParameter("give the float model, then the int64 model.")
    result = jst.compare_model(paths[0], paths[1], data, labels=labels, html=html, backend=backend)
    fields = asdict(result)
    fields = {**fields.pop("accuracy"), **fields, "html": html}
    del fields["flipped"]
    fields["worst_layer"] = result.worst_layer and result.worst_layer.name
    lines: list[str | TextTable] = [_layers(result), "", *_summary(result), *result.advice]
    return Report(
        fields,
        [*lines, f"Wrote {html}."] if html else lines,
        compile_command(paths[1], backend),
    )


def _layers(result: "jst.Comparison") -> TextTable:
    rows = [
        (x.short_name, x.error, x.scale_text, x.bits, _percent(x.range_used), x.constraints)
        for x in result.layers
    ]
    return TextTable(("Layer", "Error", "Scale", "Bits", "Range used", "Constraints"), rows)


def _summary(result: "jst.Comparison") -> list[str]:
    accuracy = result.accuracy
    lines = [f"Error of '{name}': {error:.2g}" for name, error in accuracy.per_output.items()]
    lines += accuracy.worst_cases()
    if accuracy.top1_agreement is not None:
        lines.append(
            f"Top-1 agreement: {accuracy.top1_agreement:.1%} of {accuracy.samples} samples"
        )
    if result.float_accuracy is not None:
        both = f"float {result.float_accuracy:.1%}, int64 {_percent(result.int64_accuracy)}"
        lines.append(f"Accuracy: {both}")
    if result.flips:
        flipped = ", ".join(str(flip.sample) for flip in result.flips[:_SHOWN_FLIPS])
        lines.append(f"Samples that flip: {flipped}{', ...' * (len(result.flips) > _SHOWN_FLIPS)}")
    return [*lines, f"Constraints, with shared tables: {result.constraints:,}"]


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
