"""Proving. numpy and the model load only after the backend has begun to load the keys."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jst import progress
from jst.artifacts.folder import lock, open_folder, read_folder
from jst.artifacts.journal import Journal, journal_path
from jst.artifacts.keys import Keys, needs_setup, read_keys
from jst.artifacts.proof import SliceProof
from jst.artifacts.salts import Opening, read_salt, write_salts
from jst.artifacts.statement import Statement
from jst.errors import FormatError, JstError, OutOfRangeError, ProverError
from jst.files import StrPath, refuse_overwrite
from jst.proving.cluster import on_cluster
from jst.proving.machine import machine_memory, require_memory
from jst.proving.prover import SliceProver, prove_slice
from jst.proving.setup import set_up
from jst.proving.slice_progress import reported

if TYPE_CHECKING:
    from jst.artifacts.witness import Witness
    from jst.data.samples import DataSource


@dataclass(frozen=True)
class ProveResult:
    """A proof's file and its statement, with the outputs even if the proof hashes them.

    `seconds` is the backend's own time. `salt` is the secret file that opens new digests, if any.
    """

    path: Path
    statement: Statement
    seconds: float
    salt: Path | None


class Prover:
    """Proves any number of samples of one circuit, and loads its keys once.

    If keys are missing, it makes them before the first proof, as `setup_keys` does. Use it in a
    `with` block, from one thread at a time.

    Of several slices, one is in memory at a time, or each goes to a worker of the Dask cluster at
    the address `scheduler`. A proof that was cut short goes on with the slices that are left.
    """

    def __init__(self, circuit: StrPath, *, scheduler: str | None = None) -> None:
        self._scheduler = scheduler
        self._loaded: SliceProver | None = None
        self._keys: Keys | None = None
        self._closed = False
        try:
            with open_folder(circuit) as self._folder:
                if scheduler is None:
                    require_memory(self._folder, machine_memory(), "This machine")
                    self._loaded = SliceProver(self._folder, 0)
                from jst.proving.compiled import Compiled

                self._compiled = Compiled(self._folder)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the prover's process."""
        self._closed = True
        self._unload()

    def prove(
        self,
        data: "DataSource",
        proof: StrPath,
        output: StrPath | None = None,
        *,
        sample: int | None = None,
        salt: StrPath | None = None,
    ) -> ProveResult:
        """Prove one sample. `salt` is the file that `commit_input` wrote for it."""
        from jst.data.samples import pick_sample

        self._check_paths([Path(proof)], output, data, salt)
        committed = None if salt is None else read_salt(salt, "inputs")
        witness = self._compiled.run(pick_sample(self._compiled.samples(data), sample), committed)
        return self._prove_one(witness, Path(proof), output, committed, fresh=True)

    def prove_witness(
        self, witness: StrPath, proof: StrPath, output: StrPath | None = None
    ) -> ProveResult:
        """Prove what `make_witness` wrote."""
        from jst.artifacts.witness import Witness

        if Path(witness).suffix.lower() == ".wtns":
            raise FormatError(
                f"{witness} is in iden3's format, which serves the exported .r1cs.",
                "Prove from the input with -i, or write the witness under another suffix.",
            )
        self._check_paths([Path(proof)], output, witness)
        return self._prove_one(Witness.read(witness, self._folder.manifest), Path(proof), output)

    def prove_all(
        self, data: "DataSource", proofs: StrPath, output: StrPath | None = None
    ) -> list[ProveResult]:
        """Prove every sample, as 0.json, 1.json, … in the folder `proofs`.

        All samples are run first, so one that is out of range stops the work before it begins.
        """
        samples = self._compiled.samples(data)
        paths = [Path(proofs, f"{index}.json") for index in range(len(samples))]
        refuse_overwrite(proofs, data, self._folder.path)
        self._check_paths(paths, output, data)
        witnesses = []
        for index, sample in enumerate(progress.track(samples, "Running")):
            try:
                witnesses.append(self._compiled.run(sample))
            except OutOfRangeError as error:
                raise OutOfRangeError(f"Sample {index}: {error.message}", error.remedy) from error
        jobs = list(zip(witnesses, paths, strict=True))
        results = [self._prove_one(*job, fresh=True) for job in progress.track(jobs, "Proving")]
        if output is not None:
            self._compiled.write_outputs(output, witnesses)
        return results

    def _check_paths(self, proofs: list[Path], output: StrPath | None, *inputs: object) -> None:
        from jst.data.outputs import check_output_path

        if output is not None:
            check_output_path(output)
            refuse_overwrite(output, *inputs)
        for proof in proofs:
            if proof.is_dir():
                raise JstError(f"{proof} is a folder.", "Name a file, or prove with --all.")
            self._folder.protect(proof, output)
            refuse_overwrite(proof, *inputs)
            refuse_overwrite(journal_path(proof), *inputs)
            if self._compiled.layout.outputs.visibility == "hashed":
                refuse_overwrite(_salt_path(proof), *inputs)
                refuse_overwrite(_salt_path(proof, ".outputs"), *inputs)

    def _prove_one(
        self,
        witness: "Witness",
        path: Path,
        output: StrPath | None = None,
        committed: Opening | None = None,
        fresh: bool = False,
    ) -> ProveResult:
        """`fresh` says that the witness's salts are new, so that earlier ones may replace them."""
        if self._closed:
            raise ProverError("This prover has been closed.", "Make a new one.")
        kept = {"inputs": committed} if committed else {} if fresh else witness.openings
        fixed = self._compiled.openings | kept
        journal = Journal(path, self._folder.manifest, self._ready_keys(), witness, fixed)
        witness, seconds = journal.witness, self._prove_slices(journal)
        proof = journal.proof()
        try:
            self._compiled.confirm(witness, proof.publics)
        except JstError:
            journal.discard()  # Or every later attempt would end here too.
            raise
        salted = any(opening != committed for opening in witness.openings.values())
        if salted:
            write_salts(_salt_path(path), witness.openings)
        if witness.openings.keys() == {"inputs", "outputs"}:
            # Whoever is to see the outputs must not get the salt that hides the input.
            write_salts(_salt_path(path, ".outputs"), {"outputs": witness.openings["outputs"]})
        proof.write(path)
        journal.discard()
        if output is not None:
            self._compiled.write_outputs(output, [witness])
        statement = replace(proof.statement, outputs=witness.outputs)
        return ProveResult(path, statement, seconds, _salt_path(path) if salted else None)

    def _prove_slices(self, journal: Journal) -> float:
        """Prove the slices that the journal lacks, and return the backend's time for them."""
        feeds = enumerate(self._compiled.feeds(journal.witness, journal.salts))
        jobs = ((number, (feed,)) for number, feed in feeds if number not in journal.done)
        results: Iterable[tuple[int, tuple[SliceProof, float]]]
        if self._scheduler is None:
            results = ((number, self._slice(number).prove(*feed)) for number, feed in jobs)
        else:
            results = on_cluster(self._scheduler, self._folder, prove_slice, jobs)
        total = 0.0
        for number, (proof, seconds) in reported(results, self._folder, journal.done, "Proved"):
            journal.add(number, proof)
            total += seconds
        return total

    def _slice(self, number: int) -> SliceProver:
        if self._loaded is None or self._loaded.number != number:
            self._unload()
            self._loaded = SliceProver(self._folder, number)
        return self._loaded

    def _unload(self) -> None:
        if self._loaded is not None:
            self._loaded.close()
        self._loaded = None

    def _ready_keys(self) -> Keys:
        path, digest = self._folder.path, self._folder.manifest.digest
        if self._keys is None:
            with lock(path, write=needs_setup(self._folder)):
                folder = read_folder(path, digest)
                self._keys = (
                    set_up(folder, self._scheduler) if needs_setup(folder) else read_keys(folder)
                )
        return self._keys


def prove(
    circuit: StrPath,
    data: "DataSource",
    proof: StrPath,
    output: StrPath | None = None,
    *,
    sample: int | None = None,
    salt: StrPath | None = None,
    scheduler: str | None = None,
) -> ProveResult:
    """Prove one sample, as `Prover.prove` does."""
    with Prover(circuit, scheduler=scheduler) as prover:
        return prover.prove(data, proof, output, sample=sample, salt=salt)


def _salt_path(proof: Path, part: str = "") -> Path:
    return proof.with_name(f"{proof.name}{part}.salt")
