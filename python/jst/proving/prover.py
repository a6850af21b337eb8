"""Proving one slice. numpy and the program load only after Go has begun to load the keys."""

import base64
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING

from jst.artifacts.folder import Folder, lock, read_folder
from jst.artifacts.keys import Keys, has_keys, load_keys, reading_keys
from jst.artifacts.proof import SliceProof
from jst.backends.groth16.driver import Gnark
from jst.errors import ProverError

if TYPE_CHECKING:
    from jst.tensors import Array


class SliceProver:
    """A process that holds the keys of slice `number`, until it is closed."""

    def __init__(self, folder: Folder, number: int) -> None:
        self.number, self._folder = number, folder
        self._gnark = Gnark(folder.contents(number).memory)
        self._keys: Keys | None = None
        try:
            background = ThreadPoolExecutor(1)
            self._loading = background.submit(lambda: self._load() if has_keys(folder) else None)
            background.shutdown(wait=False)
            from jst.artifacts.stored import StoredSlice

            self._stored = StoredSlice(folder, number)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the process."""
        self._gnark.close()

    def prove(self, privates: "Mapping[str, Array]") -> tuple[SliceProof, float]:
        """The proof, and gnark's own time for it."""
        encoded, publics = self._stored.encode(privates)
        self._keys = self._keys or self._loading.result() or self._load()
        with reading_keys():
            reply = self._gnark.ask("prove", encoded)
        if "unsatisfied" in reply:
            self._stored.check(privates)
            raise ProverError(
                "gnark rejects a witness that satisfies the program.",
                "This is a fault in jst. Please report it.",
            )
        points = base64.b64decode(reply["proof"])
        return SliceProof(self._keys.ids[self.number], points, publics), reply["seconds"]

    def _load(self) -> Keys:
        path = self._folder.path
        with lock(path, write=False):
            folder = read_folder(path, self._folder.manifest.digest)
            return load_keys(folder, self._gnark, self.number)


def prove_slice(
    folder: Folder, number: int, privates: "Mapping[str, Array]"
) -> tuple[SliceProof, float]:
    """One proof, in a process of its own."""
    with closing(SliceProver(folder, number)) as prover:
        return prover.prove(privates)
