"""A circuit folder's keys: making them, describing them, and loading them into the prover."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jst.artifacts.folder import KEYS_FOLDER, Folder, slice_path
from jst.artifacts.records import Format, check_circuit, file_digest
from jst.backends.groth16.driver import Gnark, RefusalError
from jst.errors import FormatError
from jst.files import atomic_folder

KEYS_FILE = "keys.json"
VERIFYING_FILE = "verifying.key"
_REMEDY = "Restore the keys from a copy, or make new ones with `jst setup --force`."
KEYS = Format("keys", 1, _REMEDY)


@dataclass(frozen=True)
class Keys:
    """`ids` are the SHA-256 of each slice's verifying key. A ceremony sets `beacon`."""

    path: Path
    circuit: str
    ids: list[str]
    gnark: str
    beacon: str | None

    @property
    def id(self) -> str:
        """The id of the only slice's key, or the SHA-256 of all the ids in a row."""
        joined = "".join(self.ids)
        return joined if len(self.ids) == 1 else hashlib.sha256(joined.encode()).hexdigest()

    def handle(self, number: int = 0) -> dict[str, Any]:
        """A slice's keys as an argument for the executable."""
        return {"path": slice_path(self.path, number), "circuit": self.circuit}

    def write(self) -> None:
        """Write keys.json."""
        fields = {"circuit": self.circuit, "gnark": self.gnark, "beacon": self.beacon}
        KEYS.write(self.path / KEYS_FILE, fields | {"slices": [{"key": x} for x in self.ids]})


def has_keys(folder: Folder) -> bool:
    """Whether there are keys, in whatever state."""
    return (folder.path / KEYS_FOLDER).exists()


def read_keys(folder: Folder) -> Keys:
    """Describe the keys, once they are seen to belong to the folder's circuit."""
    if not has_keys(folder):
        raise FormatError(
            f"{folder.path} has no keys.",
            "Make them with `jst setup`. A proof can only be verified with the keys that made it.",
        )
    return read_key_folder(
        folder.path / KEYS_FOLDER, folder.manifest.digest, len(folder.manifest.slices)
    )


def read_key_folder(path: Path, circuit: str, slices: int) -> Keys:
    """Describe a folder that must hold keys for so many slices of the circuit."""
    with KEYS.read(path / KEYS_FILE) as record:
        check_circuit(path, record["circuit"], circuit)
        ids = [str(each["key"]) for each in record["slices"]]
        if len(ids) != slices:
            raise ValueError(f"it lists {len(ids)} slices, not {slices}")
        keys = Keys(path, circuit, ids, record["gnark"], record["beacon"])
    for number, wanted in enumerate(ids):
        file = slice_path(path, number) / VERIFYING_FILE
        if not file.is_file() or file_digest(file) != wanted:
            raise FormatError(f"{file} is missing, damaged or replaced.", _REMEDY)
    return keys


def write_keys(
    target: Path,
    circuit: str,
    command: str,
    arguments: dict[str, Any],
    beacon: str | None = None,
    memory: int = 0,
) -> Keys:
    """Have a command fill a new folder with one slice's keys, and put it in place whole."""
    with atomic_folder(target) as path, Gnark(memory) as gnark:
        gnark.ask(command, keys={"path": path, "circuit": circuit}, **arguments)
        ids = [file_digest(path / VERIFYING_FILE)]
        Keys(path, circuit, ids, gnark.ask("version")["gnark"], beacon).write()
    return read_key_folder(target, circuit, 1)


def load_keys(folder: Folder, gnark: Gnark, number: int = 0) -> Keys:
    """Make `gnark` ready to prove a slice. Its proving keys are memory dumps of one version."""
    keys, version = read_keys(folder), gnark.ask("version")["gnark"]
    if keys.gnark != version:
        raise FormatError(
            f"The proving key in {keys.path} is for gnark {keys.gnark}; this jst has {version}.",
            "Prove with the jst that made it, or make new keys with `jst setup --force`.",
        )
    with reading_keys():
        gnark.ask("load", keys=keys.handle(number))
    return keys


@contextmanager
def reading_keys() -> Iterator[None]:
    """Blame the keys for a refusal of the executable."""
    try:
        yield
    except RefusalError as error:
        raise FormatError(f"Cannot use the keys: {error.message}", _REMEDY) from error
