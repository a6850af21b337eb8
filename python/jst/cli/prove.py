"""`jst prove`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jst
from jst.cli.options import CircuitPath, OptionalInputPath, OutputsPath, SampleIndex
from jst.cli.output import Report
from jst.cli.proving_options import (
    WITNESS,
    CommittedSalt,
    Context,
    ProofPath,
    Scheduler,
    context_words,
    statement_lines,
)


def prove(
    circuit: CircuitPath,
    proof: ProofPath,
    data: OptionalInputPath = None,
    witness: Annotated[Path | None, WITNESS] = None,
    output: OutputsPath = None,
    sample: SampleIndex = None,
    salt: CommittedSalt = None,
    context: Context = None,
    every: Annotated[
        bool, typer.Option("--all", help="Prove every sample, into the folder -p.")
    ] = False,
    scheduler: Scheduler = None,
) -> Report:
    """Prove the model's output on an input. Sets up first if there are no keys."""
    if (data is None) == (witness is None):
        raise typer.BadParameter("give either -i DATA or -w WITNESS.")
    if (witness or every) and (sample is not None or salt or (witness and every)):
        raise typer.BadParameter("-w and --all go with neither each other, --sample nor --salt.")
    with jst.Prover(circuit, scheduler=scheduler) as prover:
        if data is None:
            assert witness is not None
            result = prover.prove_witness(witness, proof, output, context=context)
        elif every:
            results = prover.prove_all(data, proof, output, context=context)
            return _report_all(circuit, proof, results)
        else:
            result = prover.prove(data, proof, output, sample=sample, salt=salt, context=context)
    lines = [
        *statement_lines(result.statement),
        f"Wrote {proof}, proved in {result.seconds:.2f} s.",
    ]
    if result.salt:
        lines.append(f"Keep {result.salt} private: it opens the digests.")
    return Report(_fields(result), lines, _following(circuit, result))


def _report_all(circuit: Path, folder: Path, results: "list[jst.ProveResult]") -> Report:
    seconds = sum(result.seconds for result in results)
    lines = [f"{folder} has {len(results)} proofs; proving the new ones took {seconds:.2f} s."]
    if results[0].salt:
        lines.append("Keep the .salt files there private: they open the digests.")
    return Report(
        {"proofs": [_fields(result) for result in results], "prover_seconds": seconds},
        lines,
        _following(circuit, results[0]),
    )


def _following(circuit: Path, result: "jst.ProveResult") -> list[object]:
    context = result.statement.context
    return ["verify", "-c", circuit, "-p", result.path, *context_words(context)]


def _fields(result: "jst.ProveResult") -> dict[str, Any]:
    fields = {"proof": result.path, "prover_seconds": result.seconds, "salt": result.salt}
    return fields | result.statement.to_json()
