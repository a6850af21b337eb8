"""`jst witness`."""

from pathlib import Path
from typing import Annotated

import jst
from jst.cli.options import CircuitPath, InputPath, OutputsPath, SampleIndex
from jst.cli.output import Report
from jst.cli.proving_options import WITNESS, CommittedSalt, Context, statement_lines


def witness(
    circuit: CircuitPath,
    data: InputPath,
    path: Annotated[Path, WITNESS],
    output: OutputsPath = None,
    sample: SampleIndex = None,
    salt: CommittedSalt = None,
    context: Context = None,
) -> Report:
    """Run one sample and check every constraint. A .wtns file fits the exported .r1cs."""
    statement = jst.make_witness(
        circuit, data, path, output, sample=sample, salt=salt, context=context
    )
    following = ["prove", "-c", circuit, "-w", path, "-p", "proof.json"]
    if statement.layout.binds_context and context is None:
        following += ["--context", "TEXT"]
    if path.suffix.lower() == ".wtns":
        following = ["export", "-c", circuit, "--format", "r1cs", "-o", "circuit.r1cs"]
    return Report(
        {"witness": path, **statement.to_json()},
        [*statement_lines(statement), f"Every constraint holds. Wrote {path}; keep it private."],
        following,
    )
