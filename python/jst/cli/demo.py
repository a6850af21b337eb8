"""`jst demo`."""

from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.cli.output import Report
from jst.cli.quantize import accuracy_fields, describe


def demo(
    folder: Annotated[Path, typer.Option("-o", "--output-path", help="Where its files go.")] = Path(
        "jst-demo"
    ),
) -> Report:
    """Take a bundled digit classifier from float to a verified proof."""
    result = jst.run_demo(folder)
    fields = {
        "valid": True,
        "digit": result.digit,
        "rescaled_output": result.rescaled_output,
        "constraints": result.constraints,
        "circuit": result.circuit,
        "proof": result.proof,
        **accuracy_fields(result.quantized),
    }
    lines = [
        "The private input:",
        *(f"    {' '.join(row)}" for row in result.drawing),
        *describe(result.quantized),
        f"{result.constraints:,} constraints, proved in {result.prover_seconds:.2f} s.",
        f"The proof is valid: the model read a {result.digit}, and {result.proof} shows no pixel.",
    ]
    return Report(fields, lines, ["quantize", "YOUR_MODEL.onnx", "-d", "DATA"])
