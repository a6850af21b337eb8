"""A circuit that is loaded for proving. numpy loads only after the keys have begun to load."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jst import progress
from jst.artifacts.folder import (
    CONTENTS,
    CONTENTS_FILE,
    KEYS_FOLDER,
    PROGRAM_FILE,
    Folder,
    open_folder,
    read_folder,
    slice_path,
    writing,
)
from jst.artifacts.journal import Journal
from jst.artifacts.keys import KEYS_FILE, Keys, load_keys, needs_setup, reading_keys
from jst.artifacts.lock import lock
from jst.artifacts.proof import CircuitProof, SliceProof
from jst.artifacts.salts import Opening
from jst.backends.copies import copy_files
from jst.errors import FormatError, InvalidProofError, JstError, ProverError
from jst.files import StrPath
from jst.forks import ProcessLock
from jst.proving.cluster import on_cluster, reported
from jst.proving.machine import machine_memory, require_memory
from jst.proving.setup import set_up
from jst.proving.verifier import CircuitVerifier, copy_keys

if TYPE_CHECKING:
    from jst.artifacts.stored import StoredSlice
    from jst.artifacts.witness import Witness
    from jst.tensors import Array

Finished = tuple[Journal, CircuitProof, float]

MOST_COPIED_BYTES = 1 << 30
"""Proving keys or programs that take more are not copied. They are checked whenever they are read
again, so a change to them is refused."""


class SliceProver:
    """A process that holds the keys of slice `number`, until it is closed.

    They load in the background. `keys` are given if the folder has their copies.
    """

    def __init__(self, folder: Folder, number: int, keys: Keys | None = None) -> None:
        self.number, self._folder, self._given = number, folder, keys
        self._prover = folder.manifest.backend.prover(folder.contents(number).memory)
        self._lock = ProcessLock()
        self._keys: Keys | None = None
        self._stored: StoredSlice | None = None
        threading.Thread(target=self._load_ahead, daemon=True).start()

    def close(self) -> None:
        """End the process."""
        self._prover.close()

    def prove(self, privates: "Mapping[str, Array]") -> tuple[SliceProof, float]:
        """The proof, and the backend's own time for it."""
        from jst.artifacts.stored import StoredSlice

        self._stored = self._stored or StoredSlice(self._folder, self.number)
        witness = self._prover.encode(privates, self._stored)
        keys = self._load()
        with reading_keys(self._folder):
            proved = self._prover.prove(witness)
        if proved is None:
            self._stored.check(privates)
            raise ProverError(
                "The prover rejects a witness that satisfies the program.",
                "This is a fault in jst. Please report it.",
            )
        return SliceProof(keys.ids[self.number], proved.proof, proved.publics), proved.seconds

    def _load_ahead(self) -> None:
        """`prove` does not rely on this thread, which a fork lacks. It meets any error itself."""
        with suppress(JstError, OSError):
            self._load()

    def _load(self) -> Keys:
        with self._lock():
            if self._keys is None:
                self._keys = load_keys(self._folder, self._prover, self.number, self._given)
            return self._keys


def prove_slice(
    folder: Folder, number: int, privates: "Mapping[str, Array]"
) -> tuple[SliceProof, float]:
    """One proof, in a process of its own."""
    with closing(SliceProver(folder, number)) as prover:
        return prover.prove(privates)


def prove_slice_of(
    folder: Folder, number: int, privates: "Mapping[str, Array]", proof: Path
) -> tuple[Path, SliceProof, float]:
    """As `prove_slice`, with the name of the `proof` that it is for. That file is not touched."""
    return proof, *prove_slice(folder, number, privates)


class Session:
    """The `folder`, its model as `compiled`, and the backend's processes, until it is closed.

    It works from copies of the files, and goes back to the folder only for new keys.
    """

    def __init__(self, circuit: StrPath, scheduler: str | None) -> None:
        self._scheduler, self._lock, self._closed = scheduler, ProcessLock(), False
        self._keys: Keys | None = None
        self._keys_stamp: bytes | None = None
        self._prover: SliceProver | None = None
        self._verifier: CircuitVerifier | None = None
        with open_folder(circuit) as folder:
            self.folder = replace(folder, path=folder.path.absolute())
            if scheduler is None:
                require_memory(folder, machine_memory(), "This machine")
            try:
                with ThreadPoolExecutor(1) as background:
                    copying = background.submit(self._begin)
                    from jst.proving.compiled import Compiled

                    self.compiled = Compiled(self.folder)
                    copying.result()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """End the processes, once no thread uses them, and free the copies."""
        with self._lock():
            self._closed = True
            self._unload()
            self.folder.copies.clear()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other threads out, and the keys as they are. They are made if there are none."""
        with self._lock(), ExitStack() as held:
            if self._closed:
                raise ProverError("This prover has been closed.", "Make a new one.")
            path, digest = self.folder.path, self.folder.manifest.digest
            if self._keys is None and needs_setup(read_folder(path, digest)):
                with writing(path):
                    if needs_setup(read_folder(path, digest)):
                        set_up(self.folder, self._scheduler)
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                held.enter_context(lock(path, write=False))
            if self._keys is None:
                self._take_keys()
            elif self.folder.manifest.backend.setup and self._keys_stamp != self._stamp():
                with suppress(FormatError):  # They are gone, damaged or another circuit's.
                    self._take_keys()
            try:
                yield
            except FormatError:
                self._keys_stamp = b""  # They may have been half written, so look again.
                raise

    def prove(
        self, witness: "Witness", path: Path | None, fixed: Mapping[str, Opening]
    ) -> Finished:
        """The journal for `path`, its verified proof, and the backend's time.

        An earlier journal may replace the witness's salts, but not the `fixed`. Needs a `turn`.
        """
        fixed = {**self.compiled.openings, **fixed}
        assert self._keys is not None
        journal = Journal(path, self.folder.manifest, self._keys, witness, fixed)
        seconds = 0.0
        results = reported(self._slice_proofs(journal), self.folder, journal.done, "Proved")
        for number, (done, took) in results:
            journal.add(number, done)
            seconds += took
        return journal, self._verified(journal), seconds

    def prove_each(self, jobs: Mapping[Path, "Witness"]) -> Iterator[tuple[Path, Finished]]:
        """As `prove` for each job. A cluster takes several at once, and may finish any first."""
        if self._scheduler is None:
            yield from ((path, self.prove(each, path, {})) for path, each in jobs.items())
            return
        manifest, fixed, keys = self.folder.manifest, self.compiled.openings, self._keys
        assert keys is not None
        journals = {path: Journal(path, manifest, keys, each, fixed) for path, each in jobs.items()}
        seconds = dict.fromkeys(jobs, 0.0)

        def finished(paths: list[Path]) -> Iterator[tuple[Path, Finished]]:
            for path in paths:
                if len(journals[path].done) == len(manifest.slices):
                    journal = journals.pop(path)
                    yield path, (journal, self._verified(journal), seconds[path])

        yield from finished(list(journals))
        tasks = (
            (number, (feed, path))
            for path in list(journals)
            for number, feed in self._feeds(journals[path])
        )
        for number, (path, done, took) in on_cluster(
            self._scheduler, self.folder, prove_slice_of, tasks
        ):
            journals[path].add(number, done)
            seconds[path] += took
            yield from finished([path])

    def check(self, witness: "Witness", proof: CircuitProof) -> None:
        """Raise unless the proof verifies, and states what the witness does. Needs a `turn`."""
        self.compiled.confirm(witness, proof.publics)
        self._verifier = self._verifier or CircuitVerifier(self.folder, self._keys)
        try:
            self._verifier.verify(proof)
        except InvalidProofError as error:
            raise ProverError(
                f"No proof was written, since the one made does not verify. {error.message}",
                f"Restore {self.folder.path} from a copy. If it is intact, please report this.",
            ) from error

    def _begin(self) -> None:
        """Copy what is read again for each slice or each process, and start the first prover."""
        folder, local = self.folder, self._scheduler is None
        if not needs_setup(folder):
            self._take_keys()
            if local:
                self._slice(0)
        homes = [slice_path(folder.path, number) for number in range(len(folder.manifest.slices))]
        programs = {
            home / PROGRAM_FILE: contents.checksums.get(PROGRAM_FILE)
            for number, home in enumerate(homes)
            if (contents := folder.contents(number)).sends or (local and contents.supplied)
        }
        copies, digests = copy_files((x / CONTENTS_FILE for x in homes), _if_small(programs))
        for path, digest in digests.items():
            if digest != programs[path]:
                raise FormatError(f"{path} is damaged or from another circuit.", CONTENTS.remedy)
        folder.copies.update(copies)

    def _take_keys(self) -> None:
        """Go on with copies of the folder's present keys. If they are refused, nothing changes."""
        folder, stamp, setup = self.folder, self._stamp(), self.folder.manifest.backend.setup
        names = setup.proving_files if setup and self._scheduler is None else ()
        homes = [folder.slice_files(number).keys for number in range(len(folder.manifest.slices))]
        keys = copy_keys(folder, _if_small([home / name for home in homes for name in names]))
        self._unload()
        self._keys, self._keys_stamp = keys, stamp

    def _verified(self, journal: Journal) -> CircuitProof:
        proof = journal.proof()
        try:
            self.check(journal.witness, proof)
        except JstError:
            journal.discard()  # Or every later attempt would end here too.
            raise
        return proof

    def _feeds(self, journal: Journal) -> Iterator[tuple[int, dict[str, "Array"]]]:
        """The private values of the slices that the journal lacks, which keeps no activations."""
        count, resumed = len(self.folder.manifest.slices), set(journal.done)
        last = max(set(range(count)) - resumed, default=-1)
        feeds = self.compiled.feeds(journal.witness, journal.salts)
        for number, feed in zip(range(last + 1), feeds, strict=False):
            if number in resumed:
                progress.note(f"Recomputing what slice {number + 1}/{count} passes on ...")
            else:
                yield number, feed

    def _slice_proofs(self, journal: Journal) -> Iterable[tuple[int, tuple[SliceProof, float]]]:
        jobs = ((number, (feed,)) for number, feed in self._feeds(journal))
        if self._scheduler is None:
            return ((number, self._slice(number).prove(*feed)) for number, feed in jobs)
        return on_cluster(self._scheduler, self.folder, prove_slice, jobs)

    def _slice(self, number: int) -> SliceProver:
        if self._prover is not None and self._prover.number != number:
            self._unload()
        self._prover = self._prover or SliceProver(self.folder, number, self._keys)
        return self._prover

    def _unload(self) -> None:
        processes, self._prover, self._verifier = (self._prover, self._verifier), None, None
        for process in processes:
            if process is not None:
                process.close()

    def _stamp(self) -> bytes | None:
        """What changes whenever the keys are replaced."""
        with suppress(OSError):
            return (self.folder.path / KEYS_FOLDER / KEYS_FILE).read_bytes()
        return None


def _if_small(paths: Collection[Path]) -> Collection[Path]:
    size = sum(path.stat().st_size for path in paths if path.is_file())
    return paths if size <= MOST_COPIED_BYTES else ()
