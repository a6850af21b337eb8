"""Parameters and wording that the commands around a proof share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jst.cli.run import preview

if TYPE_CHECKING:
    from jst import Statement

ProofPath = Annotated[Path, typer.Option("-p", "--proof-path", help="The proof.")]
WITNESS = typer.Option("-w", "--witness-path", help="The witness. It holds the private input.")
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Dask cluster, which must share the folder."),
]
CommittedSalt = Annotated[
    Path | None, typer.Option("--salt", help="The salt file that `jst commit` wrote for the input.")
]


def statement_lines(statement: "Statement") -> list[str]:
    """The outputs and the digests, in words."""
    return [
        *(f"{name}: {preview(values)}" for name, values in statement.rescaled_outputs.items()),
        *(f"Digest of the {role}: {digest}" for role, digest in statement.digests.items()),
    ]
