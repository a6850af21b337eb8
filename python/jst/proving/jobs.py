"""Proving one witness into a proof and the salts beside it, or every sample into a folder."""

import itertools
import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from jst import progress
from jst.artifacts.folder import Folder
from jst.artifacts.journal import journal_path
from jst.artifacts.proof import CircuitProof
from jst.artifacts.proof_file import Proof
from jst.artifacts.salts import Opening, Salt, read_salts
from jst.artifacts.statement import Statement
from jst.errors import JstError, OutOfRangeError
from jst.files import StrPath, is_device, stored_format
from jst.proving.prover import Finished, Session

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


def salt_path(proof: Path, part: str = "") -> Path:
    """Where the salts of a proof's digests lie."""
    return proof.with_name(f"{proof.name}{part}.salt")


def check_paths(
    folder: Folder,
    proofs: Iterable[Path],
    output: StrPath | None,
    inputs: Iterable[object],
    committed: int = 0,
) -> None:
    """Refuse paths that would do harm. So many inputs are `committed`, with salts on file."""
    from jst.data.outputs import check_output_path

    if output is not None:
        check_output_path(output)
    layout, written = folder.manifest.layout, [output]
    salted = bool(layout.hashed("outputs")) or len(layout.hashed("inputs")) > committed
    for proof in proofs:
        if proof.is_dir():
            raise JstError(f"{proof} is a folder.", "Name a file, or prove with --all.")
        if salted and is_device(proof):
            raise JstError(
                f"This proof has a salt, which cannot be kept beside {proof}.",
                "Write the proof to a file.",
            )
        written += [proof, journal_path(proof)]
        written += [salt_path(proof), salt_path(proof, ".outputs")] if salted else []
    folder.protect(*written, inputs=inputs)


def _write_openings(proof: Path, openings: Mapping[str, Opening]) -> Path:
    """Write the salts beside the proof, and return the file that has them all."""
    salt = Salt(openings)
    salt.write(salt_path(proof))
    if 0 < len(outputs := salt.of("outputs")) < len(openings):
        # Whoever is to see the outputs must not get the salt that hides the input.
        Salt(outputs).write(salt_path(proof, ".outputs"))
    return salt_path(proof)


def write_proof(path: Path, finished: Finished, on_file: Mapping[str, Opening]) -> ProveResult:
    """Write the proof, and all its salts unless all are `on_file`."""
    journal, proof, seconds = finished
    openings = journal.witness.openings
    salt = None if openings == on_file else _write_openings(path, openings)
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
    _set_others_aside(folder, len(jobs), results)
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


def _set_others_aside(folder: Path, count: int, finished: Collection[Path]) -> None:
    """Leave only the `finished` among 0.json, 1.json, …, so that two runs are never mixed.

    Other proofs move to a new subfolder with their salts, and so does any file that has one of
    the `count` names needed. None is deleted: its input may be gone, and its digests published.
    """
    others = [
        path
        for path in folder.glob("*.json")
        if re.fullmatch("0|[1-9][0-9]*", path.stem) and path not in finished
        if int(path.stem) < count or stored_format(path) == "proof"
    ]
    if not others:
        return
    aside = next(x for n in itertools.count(1) if not os.path.lexists(x := folder / f"earlier.{n}"))
    aside.mkdir()
    for proof in others:
        for path in (proof, salt_path(proof), salt_path(proof, ".outputs")):
            with suppress(FileNotFoundError):
                path.rename(aside / path.name)
    logging.getLogger(__name__).warning(
        f"{len(others)} of the numbered files in {folder} did not prove this run's samples with "
        f"this circuit. They are now in {aside}, with any salts."
    )
