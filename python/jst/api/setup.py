"""Making a circuit's keys alone."""

from dataclasses import dataclass
from pathlib import Path

from jst import progress
from jst.artifacts.folder import open_folder
from jst.artifacts.keys import has_keys, load_keys
from jst.backends.groth16.driver import Gnark, require_prover
from jst.files import StrPath
from jst.proving.setup import discard_finished_slices, set_up


@dataclass(frozen=True)
class SetupResult:
    """Where the keys are, the SHA-256 of the verifying key, and how they came about."""

    path: Path
    key: str
    created: bool
    from_ceremony: bool


def setup_keys(
    circuit: StrPath, *, force: bool = False, scheduler: str | None = None
) -> SetupResult:
    """Make the keys. Whoever runs this could forge proofs for them; a ceremony avoids that.

    Existing keys are checked and kept, unless `force` is set: earlier proofs need them.
    A setup that was cut short goes on, or with `force` starts again. `scheduler` is the address of
    a Dask cluster to work on.
    """
    require_prover()
    with open_folder(circuit, write=True) as folder:
        created = force or not has_keys(folder)
        if force:
            discard_finished_slices(folder)
        if created:
            keys = set_up(folder, scheduler)
        else:
            folder.contents()
            for number in progress.track(range(len(folder.manifest.slices)), "Checking the keys"):
                with Gnark() as gnark:
                    keys = load_keys(folder, gnark, number)
    return SetupResult(keys.path, keys.id, created, keys.beacon is not None)
