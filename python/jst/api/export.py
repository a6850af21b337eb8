"""Taking a circuit, its verifier or a proof elsewhere."""

import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal

from jst import backends
from jst.artifacts.folder import (
    COMPILER_FILE,
    KEYS_FOLDER,
    MANIFEST_FILE,
    RANGES_FILE,
    SLICES_FOLDER,
    STRUCTURE_FILE,
    SYSTEM_FILE,
    Folder,
    open_folder,
)
from jst.artifacts.keys import KEYS_FILE, VERIFYING_FILE, read_keys, reading_keys, verifying_files
from jst.artifacts.proof import CircuitProof
from jst.artifacts.proof_file import ProofSource
from jst.backends.base import Contract
from jst.errors import JstError
from jst.files import StrPath, atomic_folder, write_bytes
from jst.proving import web
from jst.proving.verifier import CircuitVerifier

ExportFormat = Literal["r1cs", "verifier", "solidity", "web"]

_SLICE = rf"{SLICES_FOLDER}(/\d+)?"
_VERIFIER_PATH = re.compile(
    rf"{MANIFEST_FILE}|{KEYS_FOLDER}(/{KEYS_FILE}|(/{_SLICE})?(/{VERIFYING_FILE})?)"
    rf"|{STRUCTURE_FILE}|{COMPILER_FILE}|{RANGES_FILE}|{_SLICE}|({_SLICE}/)?{SYSTEM_FILE}"
)


def export_circuit(
    circuit: StrPath, format: ExportFormat, output: StrPath, *, with_weights: bool = False
) -> Path:
    """Write an iden3 circuit, a folder that is all `verify` needs, a contract, or a web page.

    None of them holds hashed weights. A verifier folder or a web page that would hold fixed
    weights is written only `with_weights`. An iden3 circuit is the prover's, and always has them.
    """
    if format not in _WRITERS:
        raise JstError(f"There is no format {format!r}.", f"Choose from {', '.join(_WRITERS)}.")
    with open_folder(circuit) as folder:
        folder.protect(output)
        if format in ("verifier", "web") and folder.manifest.shows_weights and not with_weights:
            raise JstError(
                f"{output} would hold the model's weights: they are fixed in the circuit, and a "
                f"verifier of the {folder.manifest.backend.name} backend needs all of that.",
                "Give --with-weights to publish them. To keep them secret, compile with hashed "
                "weights (--weight-visibility hashed).",
            )
        _WRITERS[format](folder, Path(output))
    return Path(output)


def encode_calldata(circuit: StrPath, proof: ProofSource) -> bytes:
    """Verify the proof, and encode the call to the exported contract's `verifyProof`."""
    with open_folder(circuit) as folder:
        contract = _contract(folder)
        folder.manifest.require_one_slice("A contract's call")
        parsed = CircuitProof.read(proof, folder.manifest)
        with closing(CircuitVerifier(folder)) as verifier:
            verifier.verify(parsed)
    (only,) = parsed.slices
    return contract.calldata(only.data, only.publics)


def _contract(folder: Folder) -> Contract:
    return backends.require(folder.manifest.backend, "contract", lambda backend: backend.contract)


def _write_r1cs(folder: Folder, output: Path) -> None:
    from jst.artifacts.stored import StoredSlice
    from jst.backends.r1cs import write_r1cs

    backends.require(folder.manifest.backend, "R1CS export", lambda backend: backend.exports_r1cs)
    folder.manifest.require_one_slice("An .r1cs file")
    write_r1cs(StoredSlice(folder, 0).program, output)


def _write_verifier(folder: Folder, output: Path, more: Mapping[str, bytes] = {}) -> None:
    from jst.proving.inputs import ranges_file

    read_keys(folder)
    names = [Path(MANIFEST_FILE), *verifying_files(folder.manifest)]
    if folder.manifest.backend.setup:
        names.append(Path(KEYS_FOLDER, KEYS_FILE))
    if folder.manifest.has_structure:
        names.append(Path(STRUCTURE_FILE))
    if (folder.path / COMPILER_FILE).exists():
        names.append(Path(COMPILER_FILE))
    found = {x.relative_to(output).as_posix() for x in output.rglob("*")}
    if {MANIFEST_FILE, web.MODULE} <= found and more:
        found -= {*web.PAGE, *(name for backend in backends.BACKENDS for name in backend.web)}
    if output.is_file() or not all(map(_VERIFIER_PATH.fullmatch, found)):
        raise JstError(
            f"{output} exists and is not a verifier folder.", "Choose a new or empty folder."
        )
    with atomic_folder(output) as target:
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder.path / name, target / name)
        for file, content in {**more, **ranges_file(folder)}.items():
            (target / file).write_bytes(content)


def _write_web(folder: Folder, output: Path) -> None:
    _write_verifier(folder, output, web.web_files(folder))


def _write_solidity(folder: Folder, output: Path) -> None:
    contract, layout = _contract(folder), folder.manifest.layout
    folder.manifest.require_one_slice("A Solidity verifier")
    contract.check_size(layout)
    read_keys(folder)
    with reading_keys(folder):
        write_bytes(output, contract.source(folder.slice_files(), layout).encode())


_WRITERS: dict[str, Callable[[Folder, Path], None]] = {
    "r1cs": _write_r1cs,
    "verifier": _write_verifier,
    "solidity": _write_solidity,
    "web": _write_web,
}
