"""Checking proofs of one circuit. It imports nothing heavy, so that it starts quickly."""

from dataclasses import replace

from jst.artifacts.folder import Folder
from jst.artifacts.keys import read_keys, reading_keys
from jst.artifacts.proof import DISTRUST, CircuitProof
from jst.artifacts.statement import Statement
from jst.errors import FormatError, InvalidProofError


class CircuitVerifier:
    """The backend's verifier for a folder, until it is closed. Threads may share it."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._keys = folder, read_keys(folder)
        slices = [folder.slice_files(number) for number in range(len(folder.manifest.slices))]
        with reading_keys(folder):
            self._verifier = folder.manifest.backend.verifier(slices)

    def close(self) -> None:
        """End its process."""
        self._verifier.close()

    def verify(self, proof: CircuitProof) -> Statement:
        """Return what is proved, or raise."""
        statement, keys = proof.statement, self._keys
        for number, each in enumerate(proof.slices):
            place = f"Slice {number} of the proof" if len(proof.slices) > 1 else "The proof"
            if each.key != keys.ids[number]:
                raise FormatError(
                    f"{place} was made with other keys ({each.key[:12]}) than those in "
                    f"{keys.path} ({keys.ids[number][:12]}).",
                    "Each setup gives new keys. Prove and verify with the keys of one setup.",
                )
            with reading_keys(self._folder):
                fault = self._verifier.fault(number, each.data, each.publics)
            if fault is not None:
                raise InvalidProofError(f"{place} is not valid: {fault}.", DISTRUST)
        return replace(statement, security_bits=self._verifier.security_bits)
