"""`jst autocast`."""

from typing import Annotated, Any, Literal

import jst
from jst.cli.options import CalibrationData, Flag, Flags, Model, ModelOutputPath, flags_for
from jst.cli.output import Report, TextTable
from jst.tools.autocast.options import AutocastOptions

_SHOWN_NODES = 100


def _split(names: list[str]) -> list[str]:
    return [name for each in names for name in each.replace(",", " ").split()]


_KEEP, _LOWER = "Keep in FP32. Repeatable.", "Lower regardless. Repeatable."
_OPTIONS = flags_for(
    AutocastOptions,
    low_precision_type=Flag(Literal["fp16", "bf16"], "The low type.", short="-t"),
    nodes_to_exclude=Flag(list[str], _KEEP, "REGEX", short="-ne"),
    op_types_to_exclude=Flag(list[str], _KEEP, "OP", _split, short="-ope"),
    nodes_to_include=Flag(list[str], _LOWER, "REGEX", short="-ni"),
    op_types_to_include=Flag(list[str], _LOWER, "OP", _split, short="-opi"),
    data_max=Flag(float, "Larger values stay FP32; inf skips calibration."),
    init_max=Flag(float, "Larger weights stay FP32."),
    max_depth_of_reduction=Flag(float, "Sums of more terms stay FP32."),
    init_conversion_max_bytes=Flag(float, "Larger weights are cast when the model runs."),
    keep_io_types=Flag(bool, "Keep the inputs' and outputs' types."),
    opset=Flag(int, "The opset to raise the model to."),
    providers=Flag(
        list[str], "An ONNX Runtime provider, by default cpu. Repeatable.", parse=_split
    ),
    tolerance=Flag(float, "The largest error: 0.01 in fp16, 0.05 in bf16."),
)


def autocast(
    model: Model,
    output: ModelOutputPath = None,
    data: CalibrationData = None,
    *,
    given: Annotated[Any, Flags(_OPTIONS).option],
) -> Report:
    """Convert a model to fp16 or bf16 mixed precision, and measure the error."""
    options = AutocastOptions(**given)
    result = jst.autocast_model(model, output, data=data, options=options)
    return _report(result, options.low_precision_type, "random" if data is None else "calibration")


def _report(result: "jst.AutocastResult", low_type: str, kind: str) -> Report:
    accuracy, reasons, low = result.accuracy, list(result.fp32_nodes.items()), len(result.low_nodes)
    lines: list[str | TextTable] = []
    if reasons:
        lines.append(TextTable(["Node", "Stays FP32 because"], reasons[:_SHOWN_NODES]))
    if len(reasons) > _SHOWN_NODES:
        lines.append(f"... and {len(reasons) - _SHOWN_NODES} more; --json lists them all.")
    lines.append(f"Wrote {result.path}: {low} of {low + len(reasons)} float nodes are {low_type}.")
    fields = {
        "output": result.path,
        "error": accuracy and accuracy.error,
        "tolerance": result.tolerance,
        "top1_agreement": accuracy and accuracy.top1_agreement,
        "label_agreement": accuracy and accuracy.label_agreement,
        "low_nodes": result.low_nodes,
        "fp32_nodes": result.fp32_nodes,
    }
    return Report(fields, [*lines, *_measured(accuracy, kind)], ["inspect", result.path])


def _measured(accuracy: "jst.Accuracy | None", kind: str) -> list[str]:
    if accuracy is None:
        return ["The error of the whole model was not measured."]
    changed = [
        f"The output '{name}' is not exact: {1 - share:.2%} of its values changed."
        for name, share in accuracy.label_agreement.items()
        if share < 1
    ]
    return [*changed, accuracy.summary(kind)]
