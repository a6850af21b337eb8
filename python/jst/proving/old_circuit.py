"""Replacing what a circuit folder holds, without losing keys, salts or the user's own files."""

import filecmp
import logging
import os
import re
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from jst.artifacts import folder as files
from jst.artifacts.keys import KEYS_FILE
from jst.artifacts.records import file_digest
from jst.errors import FormatError
from jst.files import atomic_folder, set_aside, stored_format

PREVIOUS_FOLDER = "previous"
_DERIVED = (files.MANIFEST_FILE, files.CONTENTS_FILE, files.PROGRAM_FILE, files.SYSTEM_FILE)
"""Compiling makes these again, so they go even if they are damaged."""


def compiled_files(path: Path) -> set[Path]:
    """The files that compiling wrote, relative to the folder: those listed, and unchanged since."""
    slices = (x.parent for x in path.glob(f"{files.SLICES_FOLDER}/*/{files.CONTENTS_FILE}"))
    found = set()
    for home in (
        path,
        *(x for x in slices if stored_format(x / files.CONTENTS_FILE) == "contents"),
    ):
        checksums = {}
        with suppress(FormatError), files.CONTENTS.read(home / files.CONTENTS_FILE) as record:
            checksums = dict(record["checksums"])
        for file in filter(Path.is_file, home.iterdir()):
            listed = file.name in checksums and checksums[file.name] == file_digest(file)
            if listed or file.name in _DERIVED:
                found.add(file.relative_to(path))
    return found


def replace_files(path: Path, staging: Path, old: set[Path]) -> None:
    """Put the staged files in place of the `old`. Another file that is in the way is set aside."""
    new = {file.relative_to(staging) for file in staging.rglob("*") if file.is_file()}
    for name in old - new:
        (path / name).unlink()
    for name in sorted(new, key=lambda name: (name.name == files.CONTENTS_FILE, name)):
        for blocking in _in_the_way(path, staging, name, old):
            set_aside(blocking, "is not as `jst compile` wrote it, and the circuit needs its name")
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging / name, path / name)
    for folder in sorted({x for name in old - new for x in name.parents[:-1]}, reverse=True):
        with suppress(OSError):  # It is not empty.
            (path / folder).rmdir()


def keep_previous(path: Path, names: set[Path], *, keys: bool, reason: str) -> None:
    """Copy these files to a new previous/N/, where they work as a circuit. The `keys` move."""
    target = next(p for n in count(1) if not (p := path / PREVIOUS_FOLDER / str(n)).exists())
    with atomic_folder(target) as copy:
        for name in names:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path / name, copy / name)
    if keys:
        (path / files.KEYS_FOLDER).rename(target / files.KEYS_FOLDER)
    logging.getLogger(__name__).warning(
        f"{reason} They are now in {target}, with their circuit; delete that folder once no proof "
        "needs it."
    )


def keep_ceremony_keys(path: Path) -> None:
    """Call this just before the keys are replaced: one person cannot make a ceremony's again."""
    record = path / files.KEYS_FOLDER / KEYS_FILE
    if record.is_file() and re.search(rb'"beacon":\s*"', record.read_bytes()):
        reason = f"The old keys of {path} came from a ceremony."
        keep_previous(path, compiled_files(path), keys=True, reason=reason)


def _in_the_way(path: Path, staging: Path, name: Path, old: set[Path]) -> list[Path]:
    target = path / name
    if name in old or (target.is_file() and filecmp.cmp(target, staging / name, shallow=False)):
        return []
    folders = [path / folder for folder in name.parents if not (path / folder).is_dir()]
    return [each for each in (*folders, target) if os.path.lexists(each)]
