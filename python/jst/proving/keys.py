"""A circuit folder's keys: making them, describing them, and loading them into the prover."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jst import progress
from jst.backends.gnark.driver import Gnark, RefusalError
from jst.errors import FormatError, ProverError
from jst.files import atomic_folder
from jst.proving.folder import KEYS_FOLDER, SYSTEM_FILE, Folder
from jst.proving.records import Format, check_circuit, file_digest

KEYS_FILE = "keys.json"
VERIFYING_FILE = "verifying.key"
_REMEDY = "Restore the keys from a copy, or make new ones with `jst setup --force`."
KEYS = Format("keys", 1, _REMEDY)

TRUST_WARNING = (
    "Whoever ran this setup alone could forge proofs for its keys. They serve verifiers who trust "
    "that person; for others, make the keys with `jst ceremony`."
)


@dataclass(frozen=True)
class Keys:
    """`id` is the SHA-256 of the verifying key. `beacon` is set if a ceremony made them."""

    path: Path
    circuit: str
    id: str
    gnark: str
    beacon: str | None

    @property
    def handle(self) -> dict[str, Any]:
        """The keys as an argument for the executable."""
        return {"path": self.path, "circuit": self.circuit}


def has_keys(folder: Folder) -> bool:
    """Whether there are keys, in whatever state."""
    return (folder.path / KEYS_FOLDER).exists()


def read_keys(folder: Folder) -> Keys:
    """Describe the keys, once they are seen to belong to the folder's circuit."""
    path = folder.path / KEYS_FOLDER
    if not has_keys(folder):
        raise FormatError(
            f"{folder.path} has no keys.",
            "Make them with `jst setup`. A proof can only be verified with the keys that made it.",
        )
    with KEYS.read(path / KEYS_FILE) as record:
        check_circuit(path, record["circuit"], folder.manifest.digest)
        (only,) = record["slices"]
        keys = Keys(path, record["circuit"], str(only["key"]), record["gnark"], record["beacon"])
    if not (path / VERIFYING_FILE).is_file() or file_digest(path / VERIFYING_FILE) != keys.id:
        raise FormatError(f"{path / VERIFYING_FILE} is missing, damaged or replaced.", _REMEDY)
    return keys


def write_keys(
    folder: Folder, command: str, arguments: dict[str, Any], beacon: str | None = None
) -> Keys:
    """Have a command fill a new folder of keys, and put it in place whole. Needs the write lock."""
    circuit = folder.manifest.digest
    with atomic_folder(folder.path / KEYS_FOLDER) as path, Gnark() as gnark:
        gnark.ask(command, keys={"path": path, "circuit": circuit}, **arguments)
        fields = {"circuit": circuit, "gnark": gnark.ask("version")["gnark"], "beacon": beacon}
        slices = [{"key": file_digest(path / VERIFYING_FILE)}]
        KEYS.write(path / KEYS_FILE, fields | {"slices": slices})
    return read_keys(folder)


def set_up(folder: Folder) -> Keys:
    """Make keys alone. Needs the write lock."""
    system = folder.checked(SYSTEM_FILE)
    with progress.stage(f"Setting up {folder.manifest.constraints:,} constraints"):
        try:
            keys = write_keys(folder, "setup", {"system": system})
        except RefusalError as error:
            raise ProverError(
                f"Setup failed: {error.message}", "Check the free space and the permissions."
            ) from error
    logging.getLogger(__name__).warning(TRUST_WARNING)
    return keys


def load_keys(folder: Folder, gnark: Gnark) -> Keys:
    """Make `gnark` ready to prove. Its proving keys are memory dumps of one version."""
    keys, version = read_keys(folder), gnark.ask("version")["gnark"]
    if keys.gnark != version:
        raise FormatError(
            f"The proving key in {keys.path} is for gnark {keys.gnark}; this jst has {version}.",
            "Prove with the jst that made it, or make new keys with `jst setup --force`.",
        )
    with reading_keys():
        gnark.ask("load", keys=keys.handle)
    return keys


@contextmanager
def reading_keys() -> Iterator[None]:
    """Blame the keys for a refusal of the executable."""
    try:
        yield
    except RefusalError as error:
        raise FormatError(f"Cannot use the keys: {error.message}", _REMEDY) from error
