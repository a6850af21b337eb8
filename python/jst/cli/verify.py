"""`jst verify`."""

from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.cli.options import CircuitPath, OptionalInputPath, SampleIndex
from jst.cli.output import Report
from jst.cli.proving_options import Context, ProofPath, by_name, statement_lines
from jst.errors import JstError

_Digest = Annotated[str | None, typer.Option(metavar="0x…", help="The digest that you expect.")]
_Digests = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]0x…", help="A digest that you expect. Repeatable."),
]


def verify(
    circuit: CircuitPath,
    proof: ProofPath,
    data: OptionalInputPath = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output-path", help="Outputs that it must state.")
    ] = None,
    sample: SampleIndex = None,
    input_digest: _Digests = None,
    output_digest: _Digests = None,
    weight_digest: _Digest = None,
    salt: Annotated[
        list[Path] | None,
        typer.Option(help="A salt file, to check -i or -o against a digest. Repeatable."),
    ] = None,
    context: Context = None,
) -> Report:
    """Check a proof, and that it states this context, input, output and these digests."""
    digests = {} if weight_digest is None else {"weights": weight_digest}
    for role, given in (("inputs", input_digest), ("outputs", output_digest)):
        for name, digest in by_name(given or (), f"--{role[:-1]}-digest").items():
            digests[role if name is None else f"{role}.{name}"] = digest
    try:
        statement = jst.verify(
            circuit,
            proof,
            data=data,
            output=output,
            sample=sample,
            digests=digests,
            salt=salt,
            context=context,
        )
    except JstError as error:
        return Report({"valid": False, "rescaled_output": None}, failure=str(error))
    return Report(
        {
            "valid": True,
            "rescaled_output": None,
            "backend": statement.backend,
            "security_bits": statement.security_bits,
            "context": None,
            "revealed": [],
            "statement": statement.sentence,
            "warnings": statement.warnings,
            **statement.to_json(),
        },
        ["The proof is valid.", *statement_lines(statement)],
    )
