"""Making keys alone, slice by slice. Finished ones wait in keys.partial until all are there."""

import logging
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jst import progress
from jst.artifacts.folder import (
    KEYS_FOLDER,
    PARTIAL_KEYS_FOLDER,
    SLICES_FOLDER,
    SYSTEM_FILE,
    Folder,
)
from jst.artifacts.keys import (
    KEYS_FILE,
    Keys,
    expendable_keys,
    read_key_folder,
    read_keys,
    setup_of,
    write_keys,
)
from jst.backends.base import RefusalError, SliceFiles
from jst.errors import FormatError, ProverError
from jst.files import remove_leftovers, replace_folder
from jst.proving.cluster import on_cluster, reported
from jst.proving.machine import machine_memory, require_disk, require_memory

_TRUST_WARNING = (
    "Whoever ran this setup alone could forge proofs for its keys. They serve verifiers who trust "
    "that person; for others, %s."
)


def set_up(folder: Folder, scheduler: str | None = None, *, afresh: bool = False) -> Keys:
    """Make the keys that are still missing, here or on a cluster. Needs the write lock.

    Whoever made the keys of one slice could forge proofs, so `afresh` trusts none that lie there.
    """
    _require_plain_folders(folder)
    if afresh and (folder.path / PARTIAL_KEYS_FOLDER).exists():
        shutil.rmtree(folder.path / PARTIAL_KEYS_FOLDER)
    done = finished_slices(folder)
    todo = [number for number in range(len(folder.manifest.slices)) if number not in done]
    for number in todo:
        remove_leftovers(_waiting(folder, number))
        shutil.rmtree(_waiting(folder, number), ignore_errors=True)
    require_disk(folder, todo)
    results: Iterable[tuple[int, Keys]]
    if scheduler is None:
        require_memory(folder, machine_memory(), "This machine")
        results = ((number, set_up_slice(folder, number)) for number in todo)
    else:
        results = on_cluster(scheduler, folder, set_up_slice, ((number, ()) for number in todo))
    with progress.stage(f"Setting up {folder.manifest.constraints:,} constraints"):
        for _ in reported(results, folder, done, "Set up"):
            pass
    _complete(folder)
    sliced = folder.manifest.sliced  # A ceremony takes one slice only.
    remedy = "let them run the setup" if sliced else "make the keys with `jst ceremony`"
    logging.getLogger(__name__).warning(_TRUST_WARNING, remedy)
    return read_keys(folder)


def set_up_slice(folder: Folder, number: int) -> Keys:
    """Make one slice's keys, to wait for the others."""
    manifest, system = folder.manifest, folder.checked(SYSTEM_FILE, number)

    def fill(path: Path) -> None:
        files = SliceFiles(manifest.digest, system, path)
        setup_of(manifest).make_keys(files, folder.contents(number).memory)

    try:
        return write_keys(_waiting(folder, number), manifest, fill)
    except RefusalError as error:
        raise ProverError(
            f"Setup failed: {error.message}", "Check the free space and the permissions."
        ) from error


def finished_slices(folder: Folder) -> dict[int, Keys]:
    """The keys of this circuit's slices that an unfinished setup has made."""
    found = {}
    for number in range(len(folder.manifest.slices)):
        with suppress(FormatError):
            found[number] = read_key_folder(_waiting(folder, number), folder.manifest, 1)
    return found


def _require_plain_folders(folder: Folder) -> None:
    partial = folder.path / PARTIAL_KEYS_FOLDER
    for path in (folder.path / KEYS_FOLDER, partial, partial / SLICES_FOLDER):
        if path.is_symlink() or os.path.ismount(path):
            raise FormatError(
                f"{path} is a link or a mount point, which setup cannot rename.",
                "To keep keys on another disk, put the whole circuit folder there.",
            )


def _waiting(folder: Folder, number: int) -> Path:
    return folder.path / PARTIAL_KEYS_FOLDER / SLICES_FOLDER / str(number)


def _complete(folder: Folder) -> None:
    """Lay the slices out as `slice_path` has them, and put the whole in the keys' place."""
    partial, made = folder.path / PARTIAL_KEYS_FOLDER, list(finished_slices(folder).values())
    if len(made) != len(folder.manifest.slices) or len({keys.version for keys in made}) > 1:
        raise ProverError(
            f"The keys in {partial} are not all there, or come from different versions of jst.",
            "Delete that folder, and set up with one version of jst on storage that all share.",
        )
    first = made[0].path
    # keys.json goes first, so that a crash cannot leave a slice that looks finished and is not.
    for file in sorted(first.iterdir(), key=lambda file: file.name != KEYS_FILE):
        file.replace(partial / file.name)
    replace(made[0], path=partial, ids=[keys.id for keys in made]).write(folder.manifest)
    replace_folder(partial, folder.path / KEYS_FOLDER, expendable_keys)
    slices = folder.path / KEYS_FOLDER / SLICES_FOLDER
    for record in slices.glob(f"*/{KEYS_FILE}"):
        record.unlink()
    for left in (*slices.glob(".*"), slices / first.name) if len(made) > 1 else [slices]:
        shutil.rmtree(left, ignore_errors=True)
