"""Checking a circuit folder from someone else against files that were made here.

The folder's own checksums find damage only: whoever changes a file can change them too.
"""

import tempfile
from pathlib import Path

from jst.artifacts import folder as files
from jst.artifacts.keys import has_keys
from jst.artifacts.records import file_digest
from jst.artifacts.salts import read_salts
from jst.artifacts.stored import StoredSlice
from jst.artifacts.witness import flat
from jst.circuit.check import same_witness
from jst.circuit.compile import make_subject
from jst.data.arrays import load_npz
from jst.errors import FormatError
from jst.int64.file import load_graph
from jst.proving.install import install

_IN_ONE_PIECE = 1 << 60
"""A budget of memory at which no circuit is cut."""


def require_settled(folder: files.Folder) -> None:
    """Refuse what could put other files before the prover than those that are checked now."""
    keys = folder.path / files.KEYS_FOLDER
    for path in (*(folder.path / name for name in files.COMPILED_FILES), keys, *keys.glob("*")):
        if path.is_symlink() and not path.resolve().is_relative_to(folder.path.resolve()):
            raise FormatError(
                f"{path} is a link to a place outside the folder, which could change later.",
                "Check and use a copy that holds the files themselves.",
            )
    partial = folder.path / files.PARTIAL_KEYS_FOLDER
    if partial.exists() and not has_keys(folder):
        raise FormatError(
            f"{partial} holds keys of an unfinished setup, which `jst prove` would take.",
            "Delete it, and make the keys with `jst ceremony finish`.",
        )


def same_keys(folder: files.Folder, own: Path) -> list[str]:
    """Name the folder's key files, once each is seen to equal the one in `own`."""
    names = []
    for wanted in sorted(own.iterdir(), reverse=True):
        name = f"{files.KEYS_FOLDER}/{wanted.name}"
        found = folder.path / name
        if not found.exists() and not folder.can_prove:
            continue
        if not found.is_file() or file_digest(found) != file_digest(wanted):
            cause = "differs" if found.exists() else "is missing"
            raise FormatError(
                f"The keys in {folder.path} do not come from this ceremony: {name} {cause}.",
                "Do not use them: crafted keys can leak a prover's input. "
                "`jst ceremony finish --force` writes the ceremony's own.",
            )
        names.append(name)
    return names


def same_compilation(folder: files.Folder) -> list[str]:
    """Name the files that a prover reads, once they are seen to follow from the folder's model.

    The digest covers the constraints, but not how a witness is found. Crafted, that could make a
    proof fail on some inputs only.
    """
    folder.checked(files.SYSTEM_FILE)  # against the manifest, and so the digest
    graph, manifest = load_graph(folder.checked(files.MODEL_FILE)), folder.manifest
    subject = make_subject(graph, manifest.backend.field, manifest.layout.visibility)
    with tempfile.TemporaryDirectory(prefix="jst-circuit-") as path:
        own = install(Path(path), manifest.backend, graph, subject, _IN_ONE_PIECE).folder
        found, wanted = StoredSlice(folder, 0), StoredSlice(own, 0)
        takes = wanted.contents.takes
        agrees = {
            files.MODEL_FILE: own.manifest.digest == manifest.digest,
            files.PROGRAM_FILE: same_witness(
                (found.lowered, found.supplied), (wanted.lowered, wanted.supplied)
            ),
            files.CONTENTS_FILE: found.contents.takes in (None, takes) and not found.contents.sends,
        }
    if manifest.layout.weights.visibility == "hashed":
        weights = flat(subject.weights)
        agrees[files.WEIGHTS_FILE] = flat(load_npz(folder.checked(files.WEIGHTS_FILE))) == weights
        openings = read_salts(folder.checked(files.SALT_FILE))
        agrees[files.SALT_FILE] = openings.keys() == {"weights"} and all(
            each.digest == subject.layout.weights.digest(weights, each.salt)
            for each in openings.values()
        )
    for name, same in agrees.items():
        if not same:
            raise FormatError(
                f"{folder.path / name} does not fit the ceremony's circuit.",
                "Do not prove with it. Compile a model that you trust, and make its keys with "
                "`jst ceremony finish`. To check the verifying key alone, give a verifier folder."
                + folder.version_advice(),
            )
    return [files.SYSTEM_FILE, *agrees]
