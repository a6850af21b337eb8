"""`jst commit`."""

from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.cli.options import CircuitPath, OptionalInputPath, SampleIndex
from jst.cli.output import Report


def commit(
    circuit: CircuitPath,
    data: OptionalInputPath = None,
    salt: Annotated[
        Path | None, typer.Option(help="The input's salt file. Keep it secret.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--input", metavar="NAME", help="This input alone. -i needs no other."),
    ] = None,
    sample: SampleIndex = None,
    opening: Annotated[
        bool, typer.Option("--open", help="Check the input against an existing salt file.")
    ] = False,
    weights: Annotated[bool, typer.Option("--weights", help="The hashed weights' digest.")] = False,
    digest: Annotated[
        str | None, typer.Option(metavar="0x…", help="The published digest that must come out.")
    ] = None,
) -> Report:
    """Make an input's digest and salt ahead of a proof, or open a digest later."""
    from jst.artifacts.folder import open_folder

    if weights and data is None and salt is None and name is None:
        found = jst.weights_digest(circuit, digest)
        following = ["export", "-c", circuit, "--format", "verifier", "-o", "verifier"]
        return Report({"digest": found}, [f"Digest of the weights: {found}"], following)
    if weights or data is None or salt is None:
        raise typer.BadParameter("give either -i DATA with --salt FILE, or --weights.")
    if opening or digest is not None:
        found = jst.open_input(circuit, data, salt, digest, sample=sample, input=name)
        return Report({"digest": found, "valid": True}, [f"This input and salt open {found}."])
    with open_folder(circuit) as folder:
        context = ["--context", "TEXT"] * folder.manifest.layout.binds_context
    found = jst.commit_input(circuit, data, salt, sample=sample, input=name)
    chosen = [] if sample is None else ["--sample", sample]
    proved = [data, *chosen] if name is None else ["INPUT"]
    return Report(
        {"digest": found, "salt": salt},
        [f"Publish this digest: {found}", f"Keep {salt} secret, and do not lose it."],
        ["prove", "-c", circuit, "-i", *proved, "--salt", salt, "-p", "proof.json", *context],
    )
