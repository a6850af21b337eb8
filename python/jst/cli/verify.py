"""`jst verify`."""

from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.cli.options import CircuitPath, OptionalInputPath, SampleIndex
from jst.cli.output import Report
from jst.cli.proving_options import ProofPath, statement_lines
from jst.errors import JstError

_Digest = Annotated[str | None, typer.Option(metavar="0x…", help="The digest that you expect.")]


def verify(
    circuit: CircuitPath,
    proof: ProofPath,
    data: OptionalInputPath = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output-path", help="Outputs that it must state.")
    ] = None,
    sample: SampleIndex = None,
    input_digest: _Digest = None,
    output_digest: _Digest = None,
    weight_digest: _Digest = None,
    salt: Annotated[
        Path | None, typer.Option(help="A salt file, to check -i or -o against a digest.")
    ] = None,
) -> Report:
    """Check a proof, and that it states this input, output and these digests."""
    given = {"inputs": input_digest, "outputs": output_digest, "weights": weight_digest}
    digests = {role: digest for role, digest in given.items() if digest is not None}
    try:
        statement = jst.verify(
            circuit, proof, data=data, output=output, sample=sample, digests=digests, salt=salt
        )
    except JstError as error:
        return Report({"valid": False, "rescaled_output": None}, failure=str(error))
    return Report(
        {
            "valid": True,
            "rescaled_output": None,
            "backend": statement.backend,
            "security_bits": statement.security_bits,
            **statement.to_json(),
        },
        ["The proof is valid.", *statement_lines(statement)],
    )
