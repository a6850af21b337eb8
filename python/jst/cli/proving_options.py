"""Parameters and wording that the commands around a proof share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.artifacts.wording import visible
from jst.cli.run import preview

ProofPath = Annotated[Path, typer.Option("-p", "--proof-path", help="The proof.")]
WITNESS = typer.Option("-w", "--witness-path", help="The witness. It holds the private input.")
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Dask cluster, which must share the folder."),
]
CommittedSalt = Annotated[
    list[Path] | None,
    typer.Option("--salt", help="The salt file that `jst commit` wrote for an input. Repeatable."),
]
Context = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="A nonce, address or request id, if the circuit binds one."),
]


def by_name(given: Sequence[str], flag: str) -> dict[str | None, str]:
    """The values of a repeated [NAME=]VALUE flag. The one without a name is under None."""
    found: dict[str | None, str] = {}
    for text in given:
        name, equals, value = text.rpartition("=")
        if found.setdefault(name if equals else None, value) != value:
            raise typer.BadParameter(f"{flag} has two values{f' for {name!r}' * bool(equals)}.")
    return found


def context_words(context: str | None) -> list[str]:
    """The flag for a command to run next. Text that would not survive printing is not repeated."""
    if context is None:
        return []
    return ["--context", context if visible(context) == context else "TEXT"]


def statement_lines(statement: "jst.Statement") -> list[str]:
    """The statement in a sentence, then its outputs and its whole digests."""
    titles = {section.key: section.title for section in statement.layout.sections}
    outputs = statement.rescaled_outputs
    return [
        statement.sentence,
        *(visible(f"{name}: {preview(values)}") for name, values in outputs.items()),
        *(f"Digest of the {titles[key]}: {digest}" for key, digest in statement.digests.items()),
    ]
