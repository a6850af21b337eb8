"""Taking a circuit, its verifier or a proof elsewhere."""

import base64
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from jst.artifacts.folder import (
    KEYS_FOLDER,
    MANIFEST_FILE,
    SLICES_FOLDER,
    Folder,
    open_folder,
    slice_path,
)
from jst.artifacts.keys import KEYS_FILE, VERIFYING_FILE, read_keys, reading_keys
from jst.artifacts.proof import Proof
from jst.backends.groth16.driver import ask, encode_elements
from jst.backends.groth16.solidity import check_size, members
from jst.errors import JstError
from jst.files import StrPath, atomic_folder, write_bytes

ExportFormat = Literal["r1cs", "verifier", "solidity"]

_VERIFIER_PATH = re.compile(
    rf"{MANIFEST_FILE}|{KEYS_FOLDER}(/{KEYS_FILE}|(/{SLICES_FOLDER}(/\d+)?)?(/{VERIFYING_FILE})?)"
)


def export_circuit(circuit: StrPath, format: ExportFormat, output: StrPath) -> Path:
    """Write an iden3 circuit, a folder that is all `verify` needs, or a Solidity contract.

    None of them holds hashed weights.
    """
    if format not in _WRITERS:
        raise JstError(f"There is no format {format!r}.", f"Choose from {', '.join(_WRITERS)}.")
    with open_folder(circuit) as folder:
        folder.protect(output)
        _WRITERS[format](folder, Path(output))
    return Path(output)


def encode_calldata(circuit: StrPath, proof: StrPath) -> bytes:
    """Verify the proof, and encode the call to the exported contract's `verifyProof`."""
    with open_folder(circuit) as folder:
        folder.manifest.require_whole("A contract's call")
        parsed = Proof.read(proof, folder.manifest)
        parsed.verify(read_keys(folder))
    (only,) = parsed.slices
    reply = ask("calldata", encode_elements(only.publics), proof=only.points)
    return base64.b64decode(reply["calldata"])


def _write_r1cs(folder: Folder, output: Path) -> None:
    from jst.artifacts.stored import StoredSlice
    from jst.backends.r1cs import write_r1cs

    folder.manifest.require_whole("An .r1cs file")
    write_r1cs(StoredSlice(folder, 0).program, output)


def _write_verifier(folder: Folder, output: Path) -> None:
    read_keys(folder)
    homes = (slice_path(Path(KEYS_FOLDER), n) for n in range(len(folder.manifest.slices)))
    names = [
        Path(MANIFEST_FILE),
        Path(KEYS_FOLDER, KEYS_FILE),
        *(x / VERIFYING_FILE for x in homes),
    ]
    if output.is_file() or not all(
        _VERIFIER_PATH.fullmatch(x.relative_to(output).as_posix()) for x in output.rglob("*")
    ):
        raise JstError(
            f"{output} exists and is not a verifier folder.", "Choose a new or empty folder."
        )
    with atomic_folder(output) as target:
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder.path / name, target / name)


def _write_solidity(folder: Folder, output: Path) -> None:
    manifest = folder.manifest
    manifest.require_whole("A Solidity verifier")
    check_size(manifest.layout)
    keys = read_keys(folder)
    with reading_keys():
        reply = ask(
            "solidity", keys=keys.handle(), members=members(manifest.layout, manifest.digest)
        )
    write_bytes(output, reply["source"].encode())


_WRITERS: dict[str, Callable[[Folder, Path], None]] = {
    "r1cs": _write_r1cs,
    "verifier": _write_verifier,
    "solidity": _write_solidity,
}
