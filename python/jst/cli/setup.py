"""`jst setup`."""

from typing import Annotated

import typer

import jst
from jst.cli.options import CircuitPath
from jst.cli.output import Report
from jst.cli.proving_options import Scheduler


def setup(
    circuit: CircuitPath,
    force: Annotated[
        bool, typer.Option("--force", help="Replace existing keys, which earlier proofs need.")
    ] = False,
    scheduler: Scheduler = None,
) -> Report:
    """Make the keys. Whoever runs this alone could forge proofs; see `jst ceremony`."""
    result = jst.setup_keys(circuit, force=force, scheduler=scheduler)
    done = (
        "Wrote the keys to {}." if result.created else "Kept the keys in {}; --force replaces them."
    )
    if not result.needed:
        done = "No setup is needed: this circuit's backend has no keys and no secret."
    fields = {"keys": result.path, "key": result.key, "created": result.created}
    return Report(
        fields | {"from_ceremony": result.from_ceremony, "needed": result.needed},
        [done.format(result.path)],
        ["prove", "-c", circuit, "-i", "INPUT", "-p", "proof.json"],
    )
