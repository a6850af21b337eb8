"""Proving one witness into its files, or every sample into a folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from jst import progress
from jst.artifacts.proof import CircuitProof
from jst.artifacts.proof_file import Proof
from jst.artifacts.salts import Opening, Salt, read_salts
from jst.artifacts.statement import Statement
from jst.errors import JstError, OutOfRangeError
from jst.files import stored_format
from jst.proving.proof_files import clear_stale, salt_path, write_openings
from jst.proving.session import Finished, Session

if TYPE_CHECKING:
    from jst.artifacts.witness import Witness
    from jst.tensors import Sample


@dataclass(frozen=True)
class ProveResult:
    """A proof's file and its statement, with the outputs even if the proof hides them.

    `seconds` is the backend's own time. `salt` is the secret file that opens new digests, if any.
    """

    path: Path
    statement: Statement
    seconds: float
    salt: Path | None


@dataclass(frozen=True)
class ProofResult:
    """A proof in memory and its statement, with the outputs even if the proof hides them.

    `seconds` is the backend's own time. `salt` opens all digests of inputs and outputs, if any.
    """

    proof: Proof
    statement: Statement
    seconds: float
    salt: Salt | None


def write_proof(path: Path, finished: Finished, on_file: Mapping[str, Opening]) -> ProveResult:
    """Write the proof, and all its salts unless all are `on_file`."""
    journal, proof, seconds = finished
    openings = journal.witness.openings
    salt = None if openings == on_file else write_openings(path, openings)
    proof.write(path)
    journal.discard()
    statement = replace(proof.statement, outputs=journal.witness.outputs)
    return ProveResult(path, statement, seconds, salt)


def run_all(session: Session, samples: Sequence["Sample"], context: str | None) -> list["Witness"]:
    """A witness for each sample."""
    witnesses = []
    for index, sample in enumerate(progress.track(samples, "Running")):
        try:
            witnesses.append(session.compiled.run(sample, (), context))
        except OutOfRangeError as error:
            raise error.prefixed(f"Sample {index}: ") from None
    return witnesses


def prove_many(session: Session, folder: Path, jobs: Mapping[Path, "Witness"]) -> list[ProveResult]:
    """Prove those witnesses whose proofs are not in the folder yet. Needs a turn."""
    there = [path for path in jobs if stored_format(path) == "proof"]
    results: dict[Path, ProveResult] = {}
    for path in progress.track(there, "Checking earlier proofs") if there else ():
        with suppress(JstError):
            results[path] = _finished(session, jobs[path], path)
    if results:
        progress.note(f"Going on: {len(results)} of {len(jobs)} samples are proved already.")
    clear_stale(folder, session.folder.manifest, len(jobs), results)
    left = {path: witness for path, witness in jobs.items() if path not in results}
    for _, (path, finished) in zip(
        progress.track(left, "Proving"), session.prove_each(left), strict=True
    ):
        results[path] = write_proof(path, finished, {})
    return [results[path] for path in jobs]


def _finished(session: Session, witness: "Witness", path: Path) -> ProveResult:
    """Raise unless the file validly proves what the witness states, and its salts are there."""
    proof, layout = CircuitProof.read(path, session.folder.manifest), session.compiled.layout
    salt = salt_path(path) if witness.openings else None
    openings = read_salts(salt) if salt else {}
    ran = {"inputs": witness.inputs, "outputs": witness.outputs}
    for section in layout.hashed(*ran):
        if opening := openings.get(section.key):
            opening.check(section, ran[section.role], opening.digest)
    session.check(replace(witness, openings=openings), proof)
    return ProveResult(path, replace(proof.statement, outputs=witness.outputs), 0.0, salt)
