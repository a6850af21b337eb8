"""A proof and the files that lie beside it: checking their paths, writing them, finding them."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from jst.artifacts.folder import Folder
from jst.artifacts.journal import journal_path
from jst.artifacts.manifest import Manifest
from jst.artifacts.proof import CircuitProof
from jst.artifacts.salts import Opening, Salt
from jst.errors import JstError
from jst.files import StrPath, is_device, set_aside, stored_format


def salt_path(proof: Path, part: str = "") -> Path:
    """Where the salts of a proof's digests lie."""
    return proof.with_name(f"{proof.name}{part}.salt")


def check_paths(
    folder: Folder,
    proofs: Iterable[Path],
    output: StrPath | None,
    inputs: Iterable[object],
    committed: int = 0,
) -> None:
    """Refuse paths that would do harm. So many inputs are `committed`, with salts on file."""
    from jst.data.outputs import check_output_path

    if output is not None:
        check_output_path(output)
    layout, written = folder.manifest.layout, [output]
    salted = bool(layout.hashed("outputs")) or len(layout.hashed("inputs")) > committed
    for proof in proofs:
        if proof.is_dir():
            raise JstError(f"{proof} is a folder.", "Name a file, or prove with --all.")
        if salted and is_device(proof):
            raise JstError(
                f"This proof has a salt, which cannot be kept beside {proof}.",
                "Write the proof to a file.",
            )
        written += [proof, journal_path(proof)]
        written += [salt_path(proof), salt_path(proof, ".outputs")] if salted else []
    folder.protect(*written, inputs=inputs)


def write_openings(proof: Path, openings: Mapping[str, Opening]) -> Path:
    """Write the salts beside the proof, and return the file that has them all."""
    salt = Salt(openings)
    salt.write(salt_path(proof))
    if 0 < len(outputs := salt.of("outputs")) < len(openings):
        # Whoever is to see the outputs must not get the salt that hides the input.
        Salt(outputs).write(salt_path(proof, ".outputs"))
    return salt_path(proof)


def clear_stale(folder: Path, manifest: Manifest, count: int, finished: Collection[Path]) -> None:
    """Leave only the `finished` among the proofs 0.json, 1.json, …, of which `count` are wanted.

    Salts stay. Another circuit's surplus proof, or another file that is in the way, is set aside.
    """
    surplus = 0
    for path in sorted(folder.glob("*.json")):
        if path in finished or not re.fullmatch("0|[1-9][0-9]*", path.stem) or not path.is_file():
            continue
        is_proof = stored_format(path) == "proof"
        if int(path.stem) >= count:
            if is_proof and _is_of(manifest, path):
                path.unlink()
                surplus += 1
            elif is_proof:
                set_aside(path, "is not a proof of this circuit")
        elif not is_proof:
            set_aside(path, "is not a proof")
        elif not path.is_symlink():
            path.unlink()
    if surplus:
        logging.getLogger(__name__).warning(
            f"Removed {surplus} of the proofs in {folder}, left by an earlier run on more samples."
        )


def _is_of(manifest: Manifest, path: Path) -> bool:
    with suppress(JstError):
        CircuitProof.read(path, manifest)
        return True
    return False
