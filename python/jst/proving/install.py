"""Writing a circuit folder, without harming what is already there."""

import shutil
from dataclasses import replace
from pathlib import Path

from jst import __version__
from jst.artifacts import folder as files
from jst.artifacts.keys import has_keys, read_keys
from jst.artifacts.manifest import MANIFEST, Manifest, manifest_fields
from jst.artifacts.records import file_digest
from jst.artifacts.salts import Opening, Salt, read_salt
from jst.artifacts.witness import flat
from jst.backends.base import Backend
from jst.circuit.subject import Subject
from jst.data.formats.numpy_files import save_npz
from jst.errors import JstError
from jst.files import atomic_path, refuse_overwrite
from jst.int64.file import save_graph
from jst.int64.graph import Graph
from jst.proving.build import Built, build_slices
from jst.proving.old_circuit import compiled_files, keep_previous, replace_files
from jst.proving.recompile import write_structure
from jst.proving.setup import finished_slices


def check_target(path: Path) -> None:
    """Refuse a path that is neither new, nor an empty folder, nor a circuit folder."""
    refuse_overwrite(path)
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
    path: Path, backend: Backend, graph: Graph, subject: Subject, budget: int
) -> tuple[files.Folder, list[Built]]:
    """Write everything beside the old files, then rename it into place. Others' files stay.

    Should the renames be cut short, the checksums in contents.json tell later commands so.
    """
    created = not path.exists()
    staging = path / files.STAGING_FOLDER
    path.mkdir(parents=True, exist_ok=True)
    with files.writing(path):
        check_target(path)
        try:
            staging.mkdir(mode=0o700)
            built = build_slices(staging, backend, subject, budget)
            folder = files.Folder(path, _write_manifest(staging, backend, graph, subject, built))
            files.COMPILER.write(staging / files.COMPILER_FILE, {"jst": __version__})
            _write_private(staging, path, graph, subject)
            if folder.manifest.has_structure:
                write_structure(staging, subject.model, budget)
            _write_contents(staging, folder.manifest, built)
            if subject.layout.weights.visibility == "hashed":
                (staging / files.CONTENTS_FILE).chmod(0o600)  # its checksums could test guesses
            old = compiled_files(path)
            _keep_keys_and_salt(folder, staging, old)
            if not finished_slices(folder):  # An unfinished setup is of another circuit.
                shutil.rmtree(path / files.PARTIAL_KEYS_FOLDER, ignore_errors=True)
            replace_files(path, staging, old)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if created and not any(path.iterdir()):
                path.rmdir()
    return folder, built


def _write_manifest(
    staging: Path, backend: Backend, graph: Graph, subject: Subject, built: list[Built]
) -> Manifest:
    specs = [port.spec for port in graph.inputs]
    fields = manifest_fields(backend, subject.layout, specs, [each.entry for each in built])
    MANIFEST.write(staging / files.MANIFEST_FILE, fields)
    return Manifest.from_record(MANIFEST.record(fields))


def _write_private(staging: Path, path: Path, graph: Graph, subject: Subject) -> None:
    """The model, and hashed weights. Unchanged weights keep their salt, and so their digest."""
    save_graph(graph, staging / files.MODEL_FILE)
    section, weights = subject.layout.weights, flat(subject.weights)
    if section.visibility != "hashed":
        return
    for model in staging.glob(f"{files.MODEL_FILE}*"):
        model.chmod(0o600)
    with atomic_path(staging / files.WEIGHTS_FILE, private=True) as temporary:
        save_npz(temporary, subject.weights)
    try:
        opening = read_salt(path / files.SALT_FILE, "weights")
        opening.check(section, weights, opening.digest)
    except JstError:
        opening = Opening.fresh(section, weights)
    Salt({"weights": opening}).write(staging / files.SALT_FILE)


def _write_contents(staging: Path, manifest: Manifest, built: list[Built]) -> None:
    for number, each in enumerate(built):
        home = files.slice_path(staging, number)
        listed = sorted(x for x in home.iterdir() if x.is_file() and x.name != files.SYSTEM_FILE)
        contents = replace(each.contents, checksums={x.name: file_digest(x) for x in listed})
        files.CONTENTS.write(
            home / files.CONTENTS_FILE, {"circuit": manifest.digest, **vars(contents)}
        )


def _keep_keys_and_salt(folder: files.Folder, staging: Path, old: set[Path]) -> None:
    """Keep the `old` circuit if it has what cannot be made again: other keys, or another salt."""
    path, precious = folder.path, []
    if has_keys(folder) and not _fit(folder):
        precious.append("keys")
    salt, new = path / files.SALT_FILE, staging / files.SALT_FILE
    if Path(files.SALT_FILE) in old and not (
        new.exists() and file_digest(new) == file_digest(salt)
    ):
        precious.append("salted weights")
    if precious:
        reason = f"The {' and '.join(precious)} in {path} do not fit the new circuit."
        keep_previous(path, old, keys="keys" in precious, reason=reason)


def _fit(folder: files.Folder) -> bool:
    try:
        read_keys(folder)
    except JstError:
        return False
    return folder.manifest.backend.setup is not None
