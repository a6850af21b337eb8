"""`jst surgery`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.cli.options import ModelArgument, ModelOption, ModelOutputPath, model_path
from jst.cli.output import Report, TextTable
from jst.cli.quantize_options import input_shapes
from jst.tools.surgery.options import QdqClip, QdqType, SurgeryOptions, Target

_DEFAULTS = SurgeryOptions()
_MOST_ROWS = 50

Name = Annotated[str | None, typer.Argument(metavar="NAME", help="Such as make-dla-compatible.")]
List = Annotated[bool, typer.Option("--list", help="List the surgeries.")]
Data = Annotated[
    Path | None,
    typer.Option(
        "-d",
        "--calibration-data",
        "-i",
        "--input-path",
        help="Inputs to check the result on; else random ones.",
    ),
]
Tolerance = Annotated[
    float | None, typer.Option(min=0, help="The error allowed, as a share of an output's peak.")
]
Shapes = Annotated[
    list[str] | None, typer.Option(metavar="NAME=1,3,224,224", help="An input's shape.")
]
Hardware = Annotated[Target, typer.Option(help="Whose limits to list the nodes against.")]
Types = Annotated[list[QdqType] | None, typer.Option(help="Q→DQ pairs to remove (int16, uint16).")]
ChainLimit = Annotated[int, typer.Option(min=0, help="How many pairs in a row to remove.")]
Clip = Annotated[QdqClip, typer.Option(help="Which removed pairs leave a Clip to their range.")]
Finite = Annotated[bool, typer.Option(help="Whether inputs are free of infinities and NaN.")]
External = Annotated[bool, typer.Option("--use-external-data", help="Weights in <output>_data.")]
ExternalName = Annotated[str | None, typer.Option(help="Another name for that file.")]


def surgery(
    name: Name = None,
    model: ModelArgument = None,
    model_option: ModelOption = None,
    output: ModelOutputPath = None,
    listing: List = False,
    data: Data = None,
    tolerance: Tolerance = None,
    input_shape: Shapes = None,
    target: Hardware = Target.ORIN,
    qdq_type: Types = None,
    qdq_chain_limit: ChainLimit = _DEFAULTS.qdq_chain_limit,
    qdq_clip: Clip = QdqClip.ALL,
    finite_inputs: Finite = True,
    use_external_data: External = False,
    external_data_name: ExternalName = None,
) -> Report:
    """Rewrite a model's graph, as for a DLA, and check that its outputs stay the same."""
    if listing:
        known = jst.list_surgeries()
        table = TextTable(["Surgery", "Does"], known.items())
        return Report({"surgeries": known}, [table], ["surgery", "NAME", "MODEL"])
    if name is None:
        raise typer.BadParameter("name a surgery; --list shows them.")
    path = model_path(model, model_option)
    output = output or path.parent / f"{path.stem}.{name}.onnx"
    result = jst.apply_surgery(
        name,
        path,
        output,
        data=data,
        tolerance=tolerance,
        input_shapes=input_shapes(input_shape),
        target=target,
        qdq_types=qdq_type or _DEFAULTS.qdq_types,
        qdq_chain_limit=qdq_chain_limit,
        qdq_clip=qdq_clip,
        finite_inputs=finite_inputs,
        use_external_data=use_external_data,
        external_data_name=external_data_name,
    )
    return _report(result, output, "random" if data is None else "given", target)


def _report(result: "jst.SurgeryResult", output: Path, kind: str, target: Target) -> Report:
    accuracy, nodes, violations = result.accuracy, len(result.model.graph), result.violations
    fields = {
        "output": output,
        "error": accuracy.error,
        "tolerance": result.tolerance,
        "samples": accuracy.samples,
        "nodes_before": result.nodes_before,
        "nodes_after": nodes,
        "skipped": result.skipped,
        "violations": None if violations is None else [asdict(each) for each in violations],
    }
    exact = " Integer and boolean outputs match exactly." if accuracy.label_agreement else ""
    lines: list[str | TextTable] = [
        f"Wrote {output}: {nodes:,} nodes, from {result.nodes_before:,}.",
        f"Measured error {accuracy.error:.2g} on {accuracy.samples} {kind} samples.{exact}",
        *(f"Left {reason}." for reason in result.skipped[:_MOST_ROWS]),
    ]
    if violations is not None:
        lines.append(f"Nodes that break a DLA limit ({target}, static check): {len(violations)}.")
    if violations:
        rows = [(v.node, v.op_type, "; ".join(v.reasons)) for v in violations[:_MOST_ROWS]]
        lines.append(TextTable(["Node", "Operator", "Why"], rows))
    if max(len(result.skipped), len(violations or ())) > _MOST_ROWS:
        lines.append(f"Each list shows its first {_MOST_ROWS}; --json has them all.")
    return Report(fields, lines, ["inspect", output])
