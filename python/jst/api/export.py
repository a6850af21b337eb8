"""Taking a circuit, its verifier or a proof elsewhere."""

import base64
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from jst.backends.gnark.driver import ask, encode_elements
from jst.backends.gnark.solidity import check_size, members
from jst.errors import JstError
from jst.files import StrPath, atomic_folder, write_bytes
from jst.proving.folder import KEYS_FOLDER, MANIFEST_FILE, Folder, open_folder
from jst.proving.keys import KEYS_FILE, VERIFYING_FILE, read_keys, reading_keys
from jst.proving.proof import Proof

ExportFormat = Literal["r1cs", "verifier", "solidity"]

_VERIFIER_FILES = (MANIFEST_FILE, f"{KEYS_FOLDER}/{KEYS_FILE}", f"{KEYS_FOLDER}/{VERIFYING_FILE}")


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
        parsed = Proof.read(proof, folder.manifest)
        parsed.verify(read_keys(folder))
    reply = ask("calldata", encode_elements(parsed.publics), proof=parsed.points)
    return base64.b64decode(reply["calldata"])


def _write_r1cs(folder: Folder, output: Path) -> None:
    from jst.backends.r1cs import write_r1cs
    from jst.proving.compiled import load_programs

    write_r1cs(load_programs(folder)[0], output)


def _write_verifier(folder: Folder, output: Path) -> None:
    read_keys(folder)
    ours = {output / name for name in (*_VERIFIER_FILES, KEYS_FOLDER)}
    if output.is_file() or any(path not in ours for path in output.rglob("*")):
        raise JstError(
            f"{output} exists and is not a verifier folder.", "Choose a new or empty folder."
        )
    with atomic_folder(output) as target:
        (target / KEYS_FOLDER).mkdir()
        for name in _VERIFIER_FILES:
            shutil.copyfile(folder.path / name, target / name)


def _write_solidity(folder: Folder, output: Path) -> None:
    manifest = folder.manifest
    check_size(manifest.layout)
    keys = read_keys(folder)
    with reading_keys():
        reply = ask("solidity", keys=keys.handle, members=members(manifest.layout, manifest.digest))
    write_bytes(output, reply["source"].encode())


_WRITERS: dict[str, Callable[[Folder, Path], None]] = {
    "r1cs": _write_r1cs,
    "verifier": _write_verifier,
    "solidity": _write_solidity,
}
