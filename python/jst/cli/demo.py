"""`jst demo`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.backends import by_name
from jst.cli.output import Report
from jst.cli.quantize import accuracy_fields, describe


def demo(
    folder: Annotated[Path, typer.Option("-o", "--output-path", help="Where its files go.")] = Path(
        "jst-demo"
    ),
) -> Report:
    """Take a bundled digit classifier from float to a verified proof, on both backends."""
    result = jst.run_demo(folder)
    fields = {
        "valid": True,
        "digit": result.digit,
        **{name: asdict(made) for name, made in result.proofs.items()},
        **accuracy_fields(result.quantized),
    }
    lines = [
        "The private input:",
        *(f"    {' '.join(row)}" for row in result.drawing),
        *describe(result.quantized),
        *(
            f"The {name} backend proved it in {made.prover_seconds:.2f} s, and wrote {made.proof}. "
            f"Choose it for {by_name(name).merit}."
            for name, made in result.proofs.items()
        ),
        f"The proofs are valid: the model read a {result.digit} in some image, and no pixel shows.",
    ]
    return Report(fields, lines, ["quantize", "YOUR_MODEL.onnx", "-d", "DATA"])
