"""A ceremony's transcript: one zip file that goes from hand to hand and gains a contribution."""

import re
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from jst.artifacts.folder import MANIFEST_FILE, SYSTEM_FILE
from jst.artifacts.manifest import MANIFEST, Manifest
from jst.artifacts.records import Format, file_digest
from jst.errors import FormatError
from jst.files import StrPath, atomic_path

CEREMONY = Format(
    "ceremony", 1, "Go back to the last transcript that `jst ceremony verify` accepts."
)
MOST_CONSTRAINTS = 1 << 28
BEACON_BYTES = 16
_INDEX = "transcript.json"
_BYTES_PER_POWER = 128


def is_beacon(text: object) -> bool:
    """Whether this is a long enough beacon, in lower-case hexadecimal."""
    return isinstance(text, str) and bool(re.fullmatch(f"([0-9a-f]{{2}}){{{BEACON_BYTES},}}", text))


@dataclass(frozen=True)
class Contribution:
    """`receipt` is its SHA-256. Only that identifies it: anyone can write any `name`."""

    phase: int
    name: str
    receipt: str


@dataclass
class Transcript:
    """A transcript, unpacked in the temporary folder `path`.

    Phase 1 serves up to `size` constraints. `beacon` closes it, and from then on the transcript
    also holds the circuit's manifest and constraints, which never include hashed weights.
    """

    path: Path
    size: int
    beacon: str | None = None
    names: list[list[str]] = field(default_factory=lambda: [[], []])

    @property
    def phase(self) -> int:
        """The phase that takes contributions."""
        return 1 if self.beacon is None else 2

    def file(self, phase: int, number: int) -> Path:
        """The parameters of a phase after so many contributions."""
        return self.path / f"phase{phase}-{number}.bin"

    def files(self, phase: int) -> list[Path]:
        """The contributions to a phase."""
        return [self.file(phase, 1 + index) for index in range(len(self.names[phase - 1]))]

    def contributions(self) -> list[Contribution]:
        """All contributions, in order."""
        return [
            Contribution(phase, name, file_digest(path))
            for phase in (1, 2)
            for name, path in zip(self.names[phase - 1], self.files(phase), strict=True)
        ]

    def manifest(self) -> Manifest:
        """The circuit of phase 2, whose digest is seen to cover the constraints in here."""
        with MANIFEST.read(self.path / MANIFEST_FILE) as record:
            manifest = Manifest.from_record(record)
        if [file_digest(self.path / SYSTEM_FILE)] != [entry.system for entry in manifest.slices]:
            raise FormatError(
                "The transcript's constraints are not its circuit's.", CEREMONY.remedy
            )
        return manifest

    def arguments(self, last_beacon: str | None = None) -> dict[str, Any]:
        """The transcript as arguments for the executable."""
        phases = [
            {
                "start": self.file(phase, 0) if self.file(phase, 0).exists() else None,
                "files": self.files(phase),
                "beacon": bytes.fromhex(beacon or ""),
            }
            for phase, beacon in ((1, self.beacon), (2, last_beacon))
        ]
        return {"size": self.size, "phases": phases, "system": self.path / SYSTEM_FILE}

    def save(self, target: StrPath) -> None:
        """Pack the transcript."""
        fields = {"size": self.size, "beacon": self.beacon, "names": self.names}
        CEREMONY.write(self.path / _INDEX, fields)
        with atomic_path(target) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for path in (self.path / _INDEX, *self.members()):
                archive.write(path, path.name)

    def members(self) -> list[Path]:
        """The files that belong in the archive, beside its index."""
        circuit = [self.path / MANIFEST_FILE, self.path / SYSTEM_FILE] if self.phase == 2 else []
        return [self.file(self.phase, 0), *self.files(1), *self.files(2), *circuit]


@contextmanager
def new_transcript(size: int) -> Iterator[Transcript]:
    """An empty transcript, for the length of the block."""
    with tempfile.TemporaryDirectory(prefix="jst-ceremony-") as folder:
        yield Transcript(Path(folder), size)


@contextmanager
def open_transcript(source: StrPath) -> Iterator[Transcript]:
    """Unpack a transcript from anyone. It must hold each of its files once, and no other."""
    with new_transcript(0) as transcript:
        try:
            with zipfile.ZipFile(source) as archive:
                _unpack(archive, transcript, str(source))
        except (OSError, zipfile.BadZipFile, EOFError, KeyError, RuntimeError, ValueError) as error:
            raise FormatError(
                f"{source} is not a whole ceremony transcript ({error}).", CEREMONY.remedy
            ) from error
        yield transcript


def _unpack(archive: zipfile.ZipFile, transcript: Transcript, place: str) -> None:
    members = archive.infolist()
    stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    if not stored or sum(member.file_size for member in members) > Path(place).stat().st_size:
        raise ValueError("it is compressed")
    with CEREMONY.parse(archive.read(_INDEX), place) as record:
        first, second = msgspec.convert(record["names"], tuple[list[str], list[str]])
        transcript.names, transcript.size = [first, second], msgspec.convert(record["size"], int)
        transcript.beacon = beacon = record["beacon"]
        if beacon is not None and not is_beacon(beacon):
            raise ValueError(f"its beacon is not at least {BEACON_BYTES} bytes in hexadecimal")
        room = Path(place).stat().st_size // _BYTES_PER_POWER
        if not 2 <= transcript.size <= room or transcript.size.bit_count() != 1:
            raise ValueError("its size does not fit its parameters")
        if second and beacon is None:
            raise ValueError("phase 2 has begun without a beacon")
    wanted = [_INDEX, *(path.name for path in transcript.members())]
    if extra := list(Counter(archive.namelist()) - Counter(wanted)):
        cause = "occurs twice" if extra[0] in wanted else "is no part of it"
        raise ValueError(f"{extra[0][:70]!r} {cause}")
    for path in transcript.members():
        with archive.open(path.name) as packed, path.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
