"""`jst demo`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.backends import DEFAULT
from jst.cli.output import Report
from jst.cli.quantize import accuracy_fields, describe

_DEFAULT = DEFAULT.name.capitalize()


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
        "rescaled_output": result.rescaled_output,
        "constraints": result.constraints,
        "circuit": result.circuit,
        "proof": result.proof,
        "transparent": result.transparent and asdict(result.transparent),
        **accuracy_fields(result.quantized),
    }
    lines = [
        "The private input:",
        *(f"    {' '.join(row)}" for row in result.drawing),
        *describe(result.quantized),
        _transparent(result.transparent),
        f"{_DEFAULT}, after a setup: {result.constraints:,} constraints, proved in "
        f"{result.prover_seconds:.2f} s. A contract could verify {result.proof}.",
        f"The proof is valid: the model read a {result.digit} in some image, and no pixel shows.",
    ]
    return Report(fields, lines, ["quantize", "YOUR_MODEL.onnx", "-d", "DATA"])


def _transparent(made: "jst.DemoProof | None") -> str:
    if made is None:
        return (
            f"jst was installed without Rust, so the demo falls back to {_DEFAULT}. For proofs "
            "with no setup, install Rust 1.95 or later (https://rustup.rs) and then jst again."
        )
    return (
        f"Transparent, with no setup and nobody to trust: proved in {made.prover_seconds:.2f} s. "
        f"{made.proof} has {made.security_bits} bits of security."
    )
