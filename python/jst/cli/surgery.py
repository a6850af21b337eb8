"""`jst surgery`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import jst
from jst.cli.options import (
    Flag,
    Flags,
    ModelArgument,
    ModelOption,
    ModelOutputPath,
    flags_for,
    model_path,
)
from jst.cli.output import Report, TextTable
from jst.cli.quantize_options import INPUT_SHAPE
from jst.tools.surgery.options import QdqClip, QdqType, SurgeryOptions, Target

_MOST_ROWS = 50

Name = Annotated[str | None, typer.Argument(metavar="NAME", help="Such as make-dla-compatible.")]
List = Annotated[bool, typer.Option("--list", help="List the surgeries.")]
_DATA_FLAGS = ("-d", "--calibration-data", "-i", "--input-path")
_DATA = typer.Option(*_DATA_FLAGS, help="Inputs to check the result on; else random ones.")
_OPTIONS = flags_for(
    SurgeryOptions,
    tolerance=Flag(float, "The error allowed, as a share of an output's peak.", minimum=0),
    input_shape=INPUT_SHAPE,
    target=Flag(Target, "Whose limits to list the nodes against."),
    qdq_type=Flag(list[QdqType], "Q→DQ pairs to remove (int16, uint16).", option="qdq_types"),
    qdq_chain_limit=Flag(int, "How many pairs in a row to remove.", minimum=0),
    qdq_clip=Flag(QdqClip, "Which removed pairs leave a Clip to their range."),
    finite_inputs=Flag(bool, "Whether inputs are free of infinities and NaN."),
    use_external_data=Flag(bool, "Weights in <output>_data."),
    external_data_name=Flag(str, "Another name for that file."),
)


def surgery(
    name: Name = None,
    model: ModelArgument = None,
    model_option: ModelOption = None,
    output: ModelOutputPath = None,
    listing: List = False,
    data: Annotated[Path | None, _DATA] = None,
    *,
    options: Annotated[Any, Flags(_OPTIONS).option],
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
    result = jst.apply_surgery(name, path, output, data=data, **options)
    return _report(result, output, "random" if data is None else "given", options["target"])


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
