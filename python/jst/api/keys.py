"""Making a circuit's keys: alone, or in a ceremony of several people.

A ceremony's keys are sound if one contributor to each of its two phases was honest.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from jst import backends, progress
from jst.artifacts.folder import KEYS_FOLDER, MANIFEST_FILE, SYSTEM_FILE, Folder, open_folder
from jst.artifacts.keys import Keys, has_keys, load_keys, read_keys, write_keys
from jst.artifacts.records import check_circuit
from jst.artifacts.transcript import (
    BEACON_BYTES,
    CEREMONY,
    MOST_CONSTRAINTS,
    Contribution,
    Transcript,
    is_beacon,
    new_transcript,
    open_transcript,
)
from jst.backends.base import Backend, Ceremony, RefusalError
from jst.errors import FormatError, JstError
from jst.files import StrPath, is_stream, refuse_overwrite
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


@dataclass(frozen=True)
class CeremonyState:
    """Where a transcript stands. `key` is set once it is known to give that verifying key.

    `checked` names the files of a circuit folder that were seen to fit it.
    """

    phase: int
    size: int
    circuit: str | None
    contributions: list[Contribution]
    beacons: list[str]
    key: str | None
    checked: list[str] = field(default_factory=list)


def start_phase1(transcript: StrPath, size: StrPath | int) -> CeremonyState:
    """Begin a phase 1 for a number of constraints, or a circuit folder's. Any smaller fits too."""
    if not isinstance(size, int):
        with open_folder(size) as folder:
            _ceremony(folder.manifest.backend)
            folder.manifest.require_one_slice("A ceremony")
            size = folder.manifest.constraints
    if not 0 < size <= MOST_CONSTRAINTS:
        raise JstError(f"A ceremony serves 1 to {MOST_CONSTRAINTS:,} constraints, not {size:,}.")
    _refuse_existing(transcript)
    with new_transcript(max(1 << (size - 1).bit_length(), 2)) as made, _working("Starting phase 1"):
        _ceremony()("start-1", size=made.size, target=made.file(1, 0))
        made.save(transcript)
        return _state(made)


def start_phase2(
    phase1: StrPath, circuit: StrPath, beacon: str, transcript: StrPath
) -> CeremonyState:
    """Check phase 1, close it with a beacon drawn after its last contribution, begin phase 2."""
    beacon = _normal_beacon(beacon)
    _refuse_existing(transcript)
    with open_transcript(phase1) as made:
        if made.phase != 1:
            raise JstError(f"{phase1} is in phase 2 already.", "Give the last file of phase 1.")
        _require_contribution(made)
        with open_folder(circuit) as folder:
            _check_room(made, folder)
            shutil.copyfile(folder.checked(SYSTEM_FILE), made.path / SYSTEM_FILE)
            shutil.copyfile(folder.path / MANIFEST_FILE, made.path / MANIFEST_FILE)
        made.beacon = beacon
        with _working("Checking phase 1 and starting phase 2"):
            _ceremony()("verify-2", target=made.file(2, 0), **made.arguments())
        made.save(transcript)
        return _state(made)


def contribute(source: StrPath, transcript: StrPath, name: str = "") -> CeremonyState:
    """Add secret randomness, and forget it. Keep the receipt of the last contribution."""
    refuse_overwrite(transcript, source)
    _refuse_existing(transcript)
    with open_transcript(source) as made, _working(f"Contributing to phase {made.phase}"):
        names = made.names[made.phase - 1]
        target = made.file(made.phase, len(names) + 1)
        _ceremony()(f"contribute-{made.phase}", target=target, **made.arguments())
        names.append(name)
        made.save(transcript)
        return _state(made)


def verify_ceremony(transcript: StrPath, circuit: StrPath | None = None) -> CeremonyState:
    """Raise unless the whole transcript is valid, and the folder `circuit` fits it.

    Of a prover's folder, every file that `prove` reads is checked. A verifier folder is enough to
    check the verifying key.
    """
    with open_transcript(transcript) as made:
        state = _state(made)
        if circuit is not None:
            with open_folder(circuit) as folder:
                if made.phase == 2 or has_keys(folder):
                    _require_phase2(made, transcript, folder)
                    return _verify_with_folder(made, folder)
                _check_room(made, folder)
        with _working("Checking the transcript"):
            _ceremony()(f"verify-{made.phase}", **made.arguments())
        return state


def finish_ceremony(
    transcript: StrPath, circuit: StrPath, beacon: str, *, force: bool = False
) -> CeremonyState:
    """Check both phases against the circuit, and write its keys.

    The beacon is public randomness that was drawn after the last contribution.
    """
    beacon = _normal_beacon(beacon)
    with open_transcript(transcript) as made, open_folder(circuit, write=True) as folder:
        _require_phase2(made, transcript, folder)
        _require_contribution(made)
        if beacon == made.beacon:
            raise JstError(
                "This beacon closed phase 1, so it is older than the last contribution.",
                "Draw a new one.",
            )
        if has_keys(folder) and not force:
            raise JstError(f"{folder.path} has keys already.", "Replace them with --force.")
        arguments = made.arguments(beacon) | {"system": folder.checked(SYSTEM_FILE)}

        def fill(path: Path) -> None:
            handle = {"path": path, "circuit": folder.manifest.digest}
            _ceremony()("verify-2", keys=handle, **arguments)

        with _working("Checking the transcript and making the keys"):
            keys = write_keys(folder.path / KEYS_FOLDER, folder.manifest, fill, beacon)
        return _state(made, keys)


def _ceremony(backend: Backend | None = None) -> Ceremony:
    """A transcript does not record its backend, as only one has a ceremony."""
    backend = backend or next(each for each in backends.BACKENDS if each.ceremony)
    return backends.require(backend, "ceremony", lambda each: each.ceremony)


def _verify_with_folder(made: Transcript, folder: Folder) -> CeremonyState:
    from jst.proving import foreign

    foreign.require_settled(folder)
    keys, checked = _keys_of(made, folder), [MANIFEST_FILE]
    if folder.can_prove:
        with progress.stage("Compiling the folder's model"):
            checked += foreign.same_compilation(folder)
    own = made.path / KEYS_FOLDER
    own.mkdir()
    wanted = {"keys": {"path": own, "circuit": folder.manifest.digest}} if keys else {}
    with _working("Checking the transcript"):
        _ceremony()("verify-2", **wanted, **made.arguments(keys.beacon if keys else None))
    return replace(_state(made, keys), checked=checked + foreign.same_keys(folder, own))


def _keys_of(made: Transcript, folder: Folder) -> Keys | None:
    """The folder's keys, if it has any. They must name a beacon that `finish` would take."""
    keys = read_keys(folder) if has_keys(folder) else None
    if keys and (not is_beacon(keys.beacon) or keys.beacon == made.beacon):
        raise FormatError(
            f"The keys in {keys.path} do not come from this ceremony.",
            "Do not trust them on its account. To check the transcript alone, leave -c out.",
        )
    return keys


def _state(made: Transcript, keys: Keys | None = None) -> CeremonyState:
    circuit = made.manifest().digest if made.phase == 2 else None
    beacons = [beacon for beacon in (made.beacon, keys.beacon if keys else None) if beacon]
    key = keys.id if keys else None
    return CeremonyState(made.phase, made.size, circuit, made.contributions(), beacons, key)


def _check_room(made: Transcript, folder: Folder) -> None:
    _ceremony(folder.manifest.backend)
    folder.manifest.require_one_slice("A ceremony")
    if folder.manifest.constraints > made.size:
        raise JstError(
            f"This phase 1 serves {made.size:,} constraints, and {folder.path} has "
            f"{folder.manifest.constraints:,}.",
            "Start a larger phase 1.",
        )


def _require_phase2(made: Transcript, transcript: StrPath, folder: Folder) -> None:
    _ceremony(folder.manifest.backend)
    if made.phase != 2:
        raise JstError(
            f"{transcript} is still in phase 1, so no keys come from it.",
            "Begin phase 2 with `jst ceremony start --phase1`.",
        )
    check_circuit(transcript, made.manifest().digest, folder.manifest.digest)


def _require_contribution(made: Transcript) -> None:
    if not made.files(made.phase):
        raise JstError(
            f"Phase {made.phase} has no contribution, so anyone could forge proofs.",
            "Add one with `jst ceremony contribute`.",
        )


def _refuse_existing(transcript: StrPath) -> None:
    refuse_overwrite(transcript)
    if Path(transcript).exists() and not is_stream(transcript):
        raise JstError(f"{transcript} exists, and may hold contributions.", "Choose a new path.")


def _normal_beacon(text: str) -> str:
    digits = text.strip().lower().removeprefix("0x")
    if not is_beacon(digits):
        raise JstError(
            f"A beacon is at least {BEACON_BYTES} bytes in hexadecimal, not {text[:70]!r}.",
            "Use public randomness from after the last contribution, such as a block hash.",
        )
    return digits


@contextmanager
def _working(description: str) -> Iterator[None]:
    try:
        with progress.stage(description):
            yield
    except RefusalError as error:
        raise FormatError(f"The ceremony cannot go on: {error.message}", CEREMONY.remedy) from error
