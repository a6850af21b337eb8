"""A circuit that is loaded for proving. numpy loads only after the keys have begun to load."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jst.artifacts.folder import KEYS_FOLDER, open_folder, read_folder, writing
from jst.artifacts.journal import Journal
from jst.artifacts.keys import KEYS_FILE, needs_setup, read_keys
from jst.artifacts.lock import lock
from jst.artifacts.proof import CircuitProof, SliceProof
from jst.artifacts.salts import Opening
from jst.errors import InvalidProofError, JstError, ProverError
from jst.files import StrPath
from jst.proving.cluster import on_cluster
from jst.proving.machine import machine_memory, require_memory
from jst.proving.prover import SliceProver, prove_slice, prove_slice_of
from jst.proving.setup import set_up
from jst.proving.slice_progress import reported
from jst.proving.verifier import CircuitVerifier

if TYPE_CHECKING:
    from jst.artifacts.witness import Witness
    from jst.tensors import Array

Finished = tuple[Journal, CircuitProof, float]


class Session:
    """The `folder`, its model as `compiled`, and the backend's processes, until it is closed."""

    def __init__(self, circuit: StrPath, scheduler: str | None) -> None:
        self._scheduler, self._thread_lock, self._closed = scheduler, threading.RLock(), False
        self._prover: SliceProver | None = None
        self._verifier: CircuitVerifier | None = None
        try:
            with open_folder(circuit) as self.folder:
                self._keys_stamp = self._stamp()
                if scheduler is None:
                    require_memory(self.folder, machine_memory(), "This machine")
                    self._prover = SliceProver(self.folder, 0)
                from jst.proving.compiled import Compiled

                self.compiled = Compiled(self.folder)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the processes, once no thread uses them."""
        with self._thread_lock:
            self._closed = True
            self._unload()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other threads out, and the keys as they are. They are made if there are none."""
        with self._thread_lock:
            if self._closed:
                raise ProverError("This prover has been closed.", "Make a new one.")
            path, digest = self.folder.path, self.folder.manifest.digest
            if needs_setup(self.folder):
                with writing(path):
                    if needs_setup(read_folder(path, digest)):
                        set_up(self.folder, self._scheduler)
            with lock(path, write=False):
                read_folder(path, digest)
                if self._keys_stamp != (stamp := self._stamp()):
                    self._unload()
                    self._keys_stamp = stamp
                try:
                    yield
                except BaseException:
                    self._unload()  # A process may still owe an answer, which the next would read.
                    raise

    def prove(
        self, witness: "Witness", path: Path | None, fixed: Mapping[str, Opening]
    ) -> Finished:
        """The journal for `path`, its verified proof, and the backend's time.

        An earlier journal may replace the witness's salts, but not the `fixed`. Needs a `turn`.
        """
        fixed = {**self.compiled.openings, **fixed}
        keys = read_keys(self.folder, systems=())
        journal = Journal(path, self.folder.manifest, keys, witness, fixed)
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
        manifest, fixed = self.folder.manifest, self.compiled.openings
        keys = read_keys(self.folder, systems=())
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
        self._verifier = self._verifier or CircuitVerifier(self.folder)
        try:
            self._verifier.verify(proof)
        except InvalidProofError as error:
            raise ProverError(
                f"No proof was written, since the one made does not verify. {error.message}",
                f"Restore {self.folder.path} from a copy. If it is intact, please report this.",
            ) from error

    def _verified(self, journal: Journal) -> CircuitProof:
        proof = journal.proof()
        try:
            self.check(journal.witness, proof)
        except JstError:
            journal.discard()  # Or every later attempt would end here too.
            raise
        return proof

    def _feeds(self, journal: Journal) -> Iterator[tuple[int, dict[str, "Array"]]]:
        """The private values of the slices that the journal lacks."""
        feeds = enumerate(self.compiled.feeds(journal.witness, journal.salts))
        return ((number, feed) for number, feed in feeds if number not in journal.done)

    def _slice_proofs(self, journal: Journal) -> Iterable[tuple[int, tuple[SliceProof, float]]]:
        jobs = ((number, (feed,)) for number, feed in self._feeds(journal))
        if self._scheduler is None:
            return ((number, self._slice(number).prove(*feed)) for number, feed in jobs)
        return on_cluster(self._scheduler, self.folder, prove_slice, jobs)

    def _slice(self, number: int) -> SliceProver:
        if self._prover is not None and self._prover.number != number:
            self._unload()
        self._prover = self._prover or SliceProver(self.folder, number)
        return self._prover

    def _unload(self) -> None:
        for process in (self._prover, self._verifier):
            if process is not None:
                process.close()
        self._prover = self._verifier = None

    def _stamp(self) -> bytes | None:
        """What changes whenever the keys are replaced."""
        with suppress(OSError):
            return (self.folder.path / KEYS_FOLDER / KEYS_FILE).read_bytes()
        return None
