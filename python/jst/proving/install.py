"""Writing a circuit folder, without harming what is already there."""

import logging
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from jst.backends.gnark.encode import encode_system
from jst.backends.gnark.lower import Lowered
from jst.backends.gnark.system import System
from jst.circuit.compile import Circuit
from jst.circuit.store import save_program
from jst.data.formats.numpy_files import save_npz
from jst.errors import JstError
from jst.files import atomic_folder, atomic_path
from jst.int64.file import save_graph
from jst.int64.graph import Graph
from jst.proving import folder as files
from jst.proving.keys import has_keys, read_keys
from jst.proving.manifest import MANIFEST, Manifest, manifest_fields
from jst.proving.records import file_digest
from jst.proving.salts import Opening, read_salt, write_salts
from jst.proving.witness import flat

PREVIOUS_FOLDER = "previous"


def check_target(path: Path) -> None:
    """Refuse a path that is neither new, nor an empty folder, nor a circuit folder."""
    if not path.exists():
        return
    if path.is_dir():
        names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
        manifest = path / files.MANIFEST_FILE
        if not names or {files.PROGRAM_FILE, files.SYSTEM_FILE, files.CONTENTS_FILE} <= names:
            return
        if manifest.is_file() and b'"jst-circuit"' in manifest.read_bytes():
            return
    raise JstError(f"{path} exists and is not a circuit folder.", "Choose a new or empty folder.")


def install(
    path: Path, graph: Graph, circuit: Circuit, lowered: Lowered, system: System
) -> files.Folder:
    """Write everything beside the old files, then rename it into place. Others' files stay.

    Should the renames be cut short, the checksums in contents.json tell later commands so.
    """
    created = not path.exists()
    staging = path / files.STAGING_FOLDER
    path.mkdir(parents=True, exist_ok=True)
    with files.lock(path, write=True):
        check_target(path)
        try:
            staging.mkdir(mode=0o700)
            folder = files.Folder(path, _write_public(staging, graph, circuit, lowered, system))
            _write_private(staging, path, graph, circuit)
            _write_contents(staging, folder.manifest, circuit, system)
            _set_aside(folder, staging)
            for name in files.COMPILED_FILES:
                if (staging / name).exists():
                    (staging / name).replace(path / name)
                else:
                    (path / name).unlink(missing_ok=True)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if created and not any(path.iterdir()):
                path.rmdir()
    return folder


def _write_public(
    staging: Path, graph: Graph, circuit: Circuit, lowered: Lowered, system: System
) -> Manifest:
    save_program(lowered.program, staging / files.PROGRAM_FILE)
    with atomic_path(staging / files.SYSTEM_FILE) as temporary, temporary.open("wb") as stream:
        stream.writelines(encode_system(system))
    fields = manifest_fields(
        circuit.layout,
        {port.spec.name: port.spec.dtype.name for port in graph.inputs},
        file_digest(staging / files.SYSTEM_FILE),
        sum(system.count().values()),
    )
    MANIFEST.write(staging / files.MANIFEST_FILE, fields)
    return Manifest.from_record(MANIFEST.record(fields))


def _write_private(staging: Path, path: Path, graph: Graph, circuit: Circuit) -> None:
    """The model, and hashed weights. Unchanged weights keep their salt, and so their digest."""
    save_graph(graph, staging / files.MODEL_FILE)
    section, weights = circuit.layout.weights, flat(circuit.weights)
    if section.visibility != "hashed":
        return
    for model in staging.glob(f"{files.MODEL_FILE}*"):
        model.chmod(0o600)
    with atomic_path(staging / files.WEIGHTS_FILE, private=True) as temporary:
        save_npz(temporary, circuit.weights)
    try:
        opening = read_salt(path / files.SALT_FILE, "weights")
        opening.check(section, weights, opening.digest)
    except JstError:
        opening = Opening.fresh(section, weights)
    write_salts(staging / files.SALT_FILE, {"weights": opening})


def _write_contents(staging: Path, manifest: Manifest, circuit: Circuit, system: System) -> None:
    listed = sorted(path for path in staging.iterdir() if path.name != files.SYSTEM_FILE)
    fields = {
        "circuit": manifest.digest,
        "checksums": {path.name: file_digest(path) for path in listed},
        "statements": len(circuit.program.statements),
        "supplied": system.supplied,
    }
    files.CONTENTS.write(staging / files.CONTENTS_FILE, fields)


def _set_aside(folder: files.Folder, staging: Path) -> None:
    """Keep the old circuit if it has what cannot be made again: other keys, or another salt."""
    path, precious = folder.path, []
    if has_keys(folder) and not _fit(folder):
        precious.append("keys")
    old, new = path / files.SALT_FILE, staging / files.SALT_FILE
    if old.exists() and not (new.exists() and file_digest(new) == file_digest(old)):
        precious.append("salted weights")
    if not precious:
        return
    target = next(p for n in count(1) if not (p := path / PREVIOUS_FOLDER / str(n)).exists())
    with atomic_folder(target) as copy:
        for name in files.COMPILED_FILES:
            with suppress(FileNotFoundError):
                shutil.copy2(path / name, copy / name)
    if "keys" in precious:
        (path / files.KEYS_FOLDER).rename(target / files.KEYS_FOLDER)
    logging.getLogger(__name__).warning(
        f"The {' and '.join(precious)} in {path} do not fit the new circuit. They are now in "
        f"{target}, with the old circuit; delete that folder once no proof needs it."
    )


def _fit(folder: files.Folder) -> bool:
    try:
        read_keys(folder)
    except JstError:
        return False
    return True
