"""`jst export` and `jst calldata`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import jst
from jst.cli.options import CircuitPath
from jst.cli.output import Report
from jst.cli.proving_options import ProofPath


def export(
    circuit: CircuitPath,
    format: Annotated[
        Literal["r1cs", "verifier", "solidity", "web"], typer.Option(help="What to write.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output-path", help="Where to write it.")],
    with_weights: Annotated[
        bool, typer.Option("--with-weights", help="Allow a folder that holds the model's weights.")
    ] = False,
) -> Report:
    """Write an iden3 circuit, a folder that is all `verify` needs, a contract or a page."""
    jst.export_circuit(circuit, format, output, with_weights=with_weights)
    following: dict[str, list[object]] = {
        "r1cs": ["witness", "-c", circuit, "-i", "INPUT", "-w", "witness.wtns"],
        "verifier": ["verify", "-c", output, "-p", "proof.json"],
        "solidity": ["calldata", "-c", circuit, "-p", "proof.json"],
    }
    lines = [f"Wrote {output}."]
    if format == "web":
        serve = ["python3", "-m", "http.server", "--bind", "127.0.0.1", "--directory", str(output)]
        lines += ["Put it on any web host, or try its page here:", f"  {shlex.join(serve)}"]
    return Report({"output": output, "format": format}, lines, following.get(format, []))


def calldata(circuit: CircuitPath, proof: ProofPath) -> Report:
    """Print a proof as the call to the exported contract's verifyProof, in hexadecimal."""
    encoded = f"0x{jst.encode_calldata(circuit, proof).hex()}"
    return Report({"calldata": encoded}, [encoded])
