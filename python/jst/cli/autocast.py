"""`jst autocast`."""

from typing import Annotated, Any, Literal

from typer import Option

import jst
from jst.cli.options import CalibrationData, Model, ModelOutputPath
from jst.cli.output import Report, TextTable
from jst.tools.autocast.options import DATA_MAX, FP16_MAX, AutocastOptions

_SHOWN_NODES = 100


def _names(short: str, long: str, metavar: str, text: str) -> Any:
    return Option(short, long, metavar=metavar, help=f"{text} Repeatable.")


_Names = list[str] | None
_Type = Annotated[
    Literal["fp16", "bf16"], Option("-t", "--low-precision-type", help="The low type.")
]
_NodesOut = Annotated[_Names, _names("-ne", "--nodes-to-exclude", "REGEX", "Keep in FP32.")]
_TypesOut = Annotated[_Names, _names("-ope", "--op-types-to-exclude", "OP", "Keep in FP32.")]
_NodesIn = Annotated[_Names, _names("-ni", "--nodes-to-include", "REGEX", "Lower regardless.")]
_TypesIn = Annotated[_Names, _names("-opi", "--op-types-to-include", "OP", "Lower regardless.")]
_DataMax = Annotated[float, Option(help="Larger values stay FP32; inf skips calibration.")]
_InitMax = Annotated[float, Option(help="Larger weights stay FP32.")]
_Depth = Annotated[float | None, Option(help="Sums of more terms stay FP32.")]
_MaxBytes = Annotated[float | None, Option(help="Larger weights are cast when the model runs.")]
_KeepIo = Annotated[bool, Option("--keep-io-types", help="Keep the inputs' and outputs' types.")]
_Opset = Annotated[int | None, Option(help="The opset to raise the model to.")]
_Providers = Annotated[_Names, Option(help="An ONNX Runtime provider, by default cpu. Repeatable.")]
_Tolerance = Annotated[float | None, Option(help="The largest error: 0.01 in fp16, 0.05 in bf16.")]


def autocast(
    model: Model,
    output: ModelOutputPath = None,
    low_precision_type: _Type = "fp16",
    data: CalibrationData = None,
    nodes_to_exclude: _NodesOut = None,
    op_types_to_exclude: _TypesOut = None,
    nodes_to_include: _NodesIn = None,
    op_types_to_include: _TypesIn = None,
    data_max: _DataMax = DATA_MAX,
    init_max: _InitMax = FP16_MAX,
    max_depth_of_reduction: _Depth = None,
    init_conversion_max_bytes: _MaxBytes = None,
    keep_io_types: _KeepIo = False,
    opset: _Opset = None,
    providers: _Providers = None,
    tolerance: _Tolerance = None,
) -> Report:
    """Convert a model to fp16 or bf16 mixed precision, and measure the error."""
    options = AutocastOptions(
        low_precision_type=low_precision_type,
        nodes_to_exclude=nodes_to_exclude or (),
        op_types_to_exclude=_split(op_types_to_exclude),
        nodes_to_include=nodes_to_include or (),
        op_types_to_include=_split(op_types_to_include),
        data_max=data_max,
        init_max=init_max,
        max_depth_of_reduction=max_depth_of_reduction,
        init_conversion_max_bytes=init_conversion_max_bytes,
        keep_io_types=keep_io_types,
        opset=opset,
        providers=_split(providers) or ("cpu",),
        tolerance=tolerance,
    )
    result = jst.autocast_model(model, output, data=data, options=options)
    return _report(result, low_precision_type, "random" if data is None else "calibration")


def _split(names: _Names) -> list[str]:
    return [name for each in names or () for name in each.replace(",", " ").split()]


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
