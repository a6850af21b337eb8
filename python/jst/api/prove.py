"""Proving. numpy and the model load only after the backend has begun to load the keys."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jst.artifacts.records import require_path
from jst.artifacts.salts import Salt, Salts, listed_salts, load_salts
from jst.errors import DataError, FormatError, JstError
from jst.files import StrPath, refuse_overwrite
from jst.proving.jobs import ProofResult, ProveResult, check_paths, prove_many, run_all, write_proof
from jst.proving.prover import Session

if TYPE_CHECKING:
    from jst.artifacts.witness import Witness
    from jst.data.samples import DataSource


class Prover:
    """Proves any number of samples of one circuit, and loads its keys once.

    If keys are missing, it makes them before the first proof, as `setup_keys` does, and if they are
    replaced it loads the new ones. Each proof is verified before it is handed out. Use it in a
    `with` block. Threads may share it, and then take turns.

    Of several slices, one is in memory at a time, or each goes to a worker of the Dask cluster at
    the address `scheduler`. A proof that was cut short goes on with the slices that are left.
    """

    def __init__(self, circuit: StrPath, *, scheduler: str | None = None) -> None:
        self._session = Session(circuit, scheduler)
        self._folder, self._compiled = self._session.folder, self._session.compiled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the prover's processes."""
        self._session.close()

    def make_proof(
        self,
        data: "DataSource",
        *,
        sample: int | None = None,
        salt: Salts = None,
        context: str | None = None,
    ) -> ProofResult:
        """Prove one sample in memory. No file is written.

        `salt` holds one for each input that was committed to. `context` is needed if, and only if,
        the circuit binds one.
        """
        witness = self._run(data, sample, load_salts(salt), context)
        with self._session.turn():
            _, proof, seconds = self._session.prove(witness, None, {})
        statement = replace(proof.statement, outputs=witness.outputs)
        opens = Salt(witness.openings) if witness.openings else None
        return ProofResult(proof.pack(), statement, seconds, opens)

    def prove(
        self,
        data: "DataSource",
        proof: StrPath,
        output: StrPath | None = None,
        *,
        sample: int | None = None,
        salt: Salts = None,
        context: str | None = None,
    ) -> ProveResult:
        """As `make_proof`, into the file `proof`. New salts are written beside it."""
        salts = load_salts(salt)
        given = {x.digest for each in salts for x in each.of("inputs").values()}
        check_paths(self._folder, [Path(proof)], output, [data, *listed_salts(salt)], len(given))
        witness = self._run(data, sample, salts, context)
        committed = {key: x for key, x in witness.openings.items() if x.digest in given}
        with self._session.turn():
            finished = self._session.prove(witness, Path(proof), fixed=committed)
            result = write_proof(Path(proof), finished, on_file=committed)
        self._write_outputs(output, [witness])
        return result

    def prove_witness(
        self,
        witness: StrPath,
        proof: StrPath,
        output: StrPath | None = None,
        *,
        context: str | None = None,
    ) -> ProveResult:
        """Prove what `make_witness` wrote, in its context if it has one, or else in `context`."""
        from jst.artifacts.witness import Witness

        require_path(witness)
        if Path(witness).suffix.lower() == ".wtns":
            raise FormatError(
                f"{witness} is in iden3's format, which serves the exported .r1cs.",
                "Prove from the input with -i, or write the witness under another suffix.",
            )
        check_paths(self._folder, [Path(proof)], output, [witness])
        stored = Witness.read(witness, self._folder.manifest)
        context = self._folder.manifest.context(stored.context if context is None else context)
        if stored.context not in (None, context):
            raise DataError(
                f"{witness} was made for another context.", "Give that, or make the witness again."
            )
        stored = replace(stored, context=context)
        with self._session.turn():
            finished = self._session.prove(stored, Path(proof), fixed=stored.openings)
            result = write_proof(Path(proof), finished, on_file={})
        self._write_outputs(output, [stored])
        return result

    def prove_all(
        self,
        data: "DataSource",
        proofs: StrPath,
        output: StrPath | None = None,
        *,
        context: str | None = None,
    ) -> list[ProveResult]:
        """Prove every sample, as 0.json, 1.json, … in the folder `proofs`.

        All samples are run first, so one that is out of range stops the work before it begins.
        A valid proof of the right statement that is there already stays, and takes 0 seconds.
        Other proofs move to a subfolder.
        """
        context = self._folder.manifest.context(context)
        folder, samples = Path(proofs), self._compiled.samples(data)
        paths = [folder / f"{index}.json" for index in range(len(samples))]
        refuse_overwrite(folder, data, self._folder.path)
        if folder.exists() and not folder.is_dir():
            raise JstError(f"{folder} is not a folder.", "Name a folder for the proofs.")
        check_paths(self._folder, paths, output, [data])
        witnesses = run_all(self._session, samples, context)
        with self._session.turn():
            results = prove_many(self._session, folder, dict(zip(paths, witnesses, strict=True)))
        self._write_outputs(output, witnesses)
        return results

    def _run(
        self, data: "DataSource", sample: int | None, salts: list[Salt], context: str | None
    ) -> "Witness":
        from jst.data.samples import pick_sample

        context = self._folder.manifest.context(context)
        return self._compiled.run(pick_sample(self._compiled.samples(data), sample), salts, context)

    def _write_outputs(self, output: StrPath | None, witnesses: list["Witness"]) -> None:
        if output is not None:
            self._compiled.write_outputs(output, witnesses)


def prove(
    circuit: StrPath,
    data: "DataSource",
    proof: StrPath,
    output: StrPath | None = None,
    *,
    sample: int | None = None,
    salt: Salts = None,
    scheduler: str | None = None,
    context: str | None = None,
) -> ProveResult:
    """Prove one sample, as `Prover.prove` does."""
    with Prover(circuit, scheduler=scheduler) as prover:
        return prover.prove(data, proof, output, sample=sample, salt=salt, context=context)
