"""Proving. numpy and the model load only after Go has begun to load the keys."""

import base64
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jst import progress
from jst.backends.gnark.driver import Gnark
from jst.errors import FormatError, JstError, OutOfRangeError, ProverError
from jst.files import StrPath, refuse_overwrite
from jst.proving.folder import open_folder
from jst.proving.keys import Keys, has_keys, load_keys, reading_keys, set_up
from jst.proving.proof import Proof
from jst.proving.salts import Opening, read_salt, write_salts
from jst.proving.statement import Statement

if TYPE_CHECKING:
    from jst.data.samples import DataSource
    from jst.proving.witness import Witness


@dataclass(frozen=True)
class ProveResult:
    """A proof's file and its statement, with the outputs even if the proof hashes them.

    `seconds` is gnark's own time. `salt` is the secret file that opens new digests, if any.
    """

    path: Path
    statement: Statement
    seconds: float
    salt: Path | None


class Prover:
    """Proves any number of samples of one circuit, and loads its keys once.

    If there are no keys, it makes them before the first proof, as `setup_keys` does. Use it in a
    `with` block, from one thread at a time.
    """

    def __init__(self, circuit: StrPath) -> None:
        self._gnark = Gnark()
        try:
            with open_folder(circuit) as self._folder:
                background = ThreadPoolExecutor(1)
                self._loading = background.submit(self._load, make=False)
                background.shutdown(wait=False)
                from jst.proving.compiled import Compiled

                self._compiled = Compiled(self._folder)
        except BaseException:
            self.close()
            raise
        self._keys: Keys | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the prover's process."""
        self._gnark.close()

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
        return self._prove_one(witness, Path(proof), output, committed)

    def prove_witness(
        self, witness: StrPath, proof: StrPath, output: StrPath | None = None
    ) -> ProveResult:
        """Prove what `make_witness` wrote."""
        from jst.proving.witness import Witness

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
        results = [self._prove_one(*job) for job in progress.track(jobs, "Proving")]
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
            if self._compiled.layout.outputs.visibility == "hashed":
                refuse_overwrite(_salt_path(proof), *inputs)
                refuse_overwrite(_salt_path(proof, ".outputs"), *inputs)

    def _prove_one(
        self,
        witness: "Witness",
        path: Path,
        output: StrPath | None = None,
        committed: Opening | None = None,
    ) -> ProveResult:
        proof, seconds = self._run_gnark(witness)
        fresh = any(opening is not committed for opening in witness.openings.values())
        if fresh:
            write_salts(_salt_path(path), witness.openings)
        if witness.openings.keys() == {"inputs", "outputs"}:
            # Whoever is to see the outputs must not get the salt that hides the input.
            write_salts(_salt_path(path, ".outputs"), {"outputs": witness.openings["outputs"]})
        proof.write(path)
        if output is not None:
            self._compiled.write_outputs(output, [witness])
        statement = replace(proof.statement, outputs=witness.outputs)
        return ProveResult(path, statement, seconds, _salt_path(path) if fresh else None)

    def _run_gnark(self, witness: "Witness") -> tuple[Proof, float]:
        from jst.backends.gnark.encode import encode_witness
        from jst.circuit.check import check

        compiled = self._compiled
        values, publics = compiled.solve(witness, compiled.lowered)
        encoded = encode_witness(publics, values, compiled.supplied)
        self._keys = self._keys or self._loading.result() or self._load(make=True)
        assert self._keys is not None
        with reading_keys():
            reply = self._gnark.ask("prove", encoded)
        if "unsatisfied" in reply:
            check(compiled.lowered, values)
            raise ProverError(
                "gnark rejects a witness that satisfies the program.",
                "This is a fault in jst. Please report it.",
            )
        points = base64.b64decode(reply["proof"])
        return Proof(compiled.manifest, self._keys.id, points, publics), reply["seconds"]

    def _load(self, *, make: bool) -> Keys | None:
        with open_folder(self._folder.path, write=make) as folder:
            if folder.manifest.digest != self._folder.manifest.digest:
                raise FormatError(f"{folder.path} was compiled again meanwhile.", "Start again.")
            if make and not has_keys(folder):
                set_up(folder)
            return load_keys(folder, self._gnark) if has_keys(folder) else None


def prove(
    circuit: StrPath,
    data: "DataSource",
    proof: StrPath,
    output: StrPath | None = None,
    *,
    sample: int | None = None,
    salt: StrPath | None = None,
) -> ProveResult:
    """Prove one sample, as `Prover.prove` does."""
    with Prover(circuit) as prover:
        return prover.prove(data, proof, output, sample=sample, salt=salt)


def _salt_path(proof: Path, part: str = "") -> Path:
    return proof.with_name(f"{proof.name}{part}.salt")
