"""Proving one slice. numpy and the program load only after the keys have begun to load."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from jst.artifacts.folder import Folder
from jst.artifacts.keys import Keys, load_keys, needs_setup, reading_keys
from jst.artifacts.proof import SliceProof
from jst.errors import ProverError

if TYPE_CHECKING:
    from jst.tensors import Array


class SliceProver:
    """A process that holds the keys of slice `number`, until it is closed.

    Its user locks the folder for each proof, and makes a new one if the keys have been replaced.
    """

    def __init__(self, folder: Folder, number: int) -> None:
        self.number, self._folder = number, folder
        self._prover = folder.manifest.backend.prover(folder.contents(number).memory)
        self._keys: Keys | None = None
        try:
            background = ThreadPoolExecutor(1)
            self._loading = background.submit(lambda: None if needs_setup(folder) else self._load())
            background.shutdown(wait=False)
            from jst.artifacts.stored import StoredSlice

            self._stored = StoredSlice(folder, number)
            if self._stored.supplied:
                _ = self._stored.lowered  # Read it while the caller holds the folder's lock.
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the process."""
        self._prover.close()

    def prove(self, privates: "Mapping[str, Array]") -> tuple[SliceProof, float]:
        """The proof, and the backend's own time for it."""
        witness = self._prover.encode(privates, self._stored)
        self._keys = self._keys or self._loading.result() or self._load()
        with reading_keys(self._folder):
            proved = self._prover.prove(witness)
        if proved is None:
            self._stored.check(privates)
            raise ProverError(
                "The prover rejects a witness that satisfies the program.",
                "This is a fault in jst. Please report it.",
            )
        return SliceProof(self._keys.ids[self.number], proved.proof, proved.publics), proved.seconds

    def _load(self) -> Keys:
        return load_keys(self._folder, self._prover, self.number)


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
