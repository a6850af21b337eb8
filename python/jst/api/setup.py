"""Making a circuit's keys alone."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from jst import progress
from jst.artifacts.folder import open_folder
from jst.artifacts.keys import has_keys, load_keys, read_keys
from jst.files import StrPath
from jst.proving.setup import set_up


@dataclass(frozen=True)
class SetupResult:
    """Where the keys are, the SHA-256 of the verifying key, and how they came about.

    Where no setup is `needed`, the circuit itself is the key.
    """

    path: Path
    key: str
    created: bool
    from_ceremony: bool
    needed: bool


def setup_keys(
    circuit: StrPath, *, force: bool = False, scheduler: str | None = None
) -> SetupResult:
    """Make the keys. Whoever runs this could forge proofs for them; a ceremony avoids that.

    Existing keys are checked and kept, unless `force` is set: earlier proofs need them. Those of a
    ceremony then move to `keys.1`. A setup that was cut short goes on, but `force` always starts
    from the first slice. `scheduler` is the address of a Dask cluster to work on.
    """
    with open_folder(circuit, write=True) as folder:
        backend = folder.manifest.backend
        if backend.setup is None:
            keys = read_keys(folder)
            return SetupResult(keys.path, keys.id, False, False, needed=False)
        backend.require_installed()
        created = force or not has_keys(folder)
        if created:
            keys = set_up(folder, scheduler, afresh=force)
        else:
            folder.contents()
            for number in progress.track(range(len(folder.manifest.slices)), "Checking the keys"):
                with closing(backend.prover(0)) as prover:
                    keys = load_keys(folder, prover, number)
    return SetupResult(keys.path, keys.id, created, keys.beacon is not None, needed=True)
