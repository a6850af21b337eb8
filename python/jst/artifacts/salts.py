"""Salts: what opens a digest. They are secret until their owner wants it opened."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from jst.artifacts.records import Bytes, Format, Record, parse_element, require_path, show_element
from jst.circuit.layout import Section
from jst.errors import DataError
from jst.files import StrPath

SALT = Format("salt", 1, "Give the file that `jst commit` or `jst prove` wrote.", private=True)

Flat = Mapping[str, list[int]]
"""Tensors by name, each as flat integers."""


@dataclass(frozen=True)
class Opening:
    """A digest and its salt. Only outputs bring their `values`: the owner has the others."""

    digest: int
    salt: int = field(repr=False)
    values: Flat | None = field(default=None, repr=False)

    @classmethod
    def fresh(cls, section: Section, values: Flat) -> "Opening":
        """Commit to the section's own `values` under a new salt."""
        salt, own = section.field.new_salt(), {name: values[name] for name in section.names}
        return cls(section.digest(own, salt), salt, own if section.role == "outputs" else None)

    def check(self, section: Section, values: Flat, digest: int) -> None:
        """Raise unless `values` and this salt give `digest`."""
        if section.digest(values, self.salt) != digest:
            raise self.mismatch(section)

    @staticmethod
    def mismatch(section: Section) -> DataError:
        """The refusal of values and a salt that do not give the digest. It quotes neither."""
        return DataError(
            f"{'These' if section.name is None else 'The'} {section.title} and this salt do not "
            "give the digest.",
            f"Give the {section.role} that were committed to, and their own salt file, to a "
            "circuit of the same backend that reads them at the same scale and width.",
        )


@dataclass(frozen=True)
class Salt:
    """What opens one or more digests. Keep it secret, and do not lose it."""

    openings: Mapping[str, Opening]
    """By the key of their section."""
    place: str = field(default="The salt", compare=False, repr=False)
    """What messages call it."""

    @property
    def digests(self) -> dict[str, str]:
        """The digests that it opens, under the keys of `Statement.digests`."""
        return {key: show_element(opening.digest) for key, opening in self.openings.items()}

    @property
    def digest(self) -> str:
        """The one digest that it opens, which may be published."""
        if len(self.openings) != 1:
            raise DataError(f"This salt opens {len(self.openings)} digests.", "Read `digests`.")
        return next(iter(self.digests.values()))

    def of(self, role: str) -> dict[str, Opening]:
        """Its openings of inputs, outputs or weights."""
        return {key: x for key, x in self.openings.items() if key.partition(".")[0] == role}

    def to_bytes(self) -> bytes:
        """The content of its file."""
        return SALT.dump({"openings": openings_to_json(self.openings)})

    @classmethod
    def from_bytes(cls, content: Bytes) -> "Salt":
        """What `to_bytes` gave."""
        with SALT.parse(content, "The salt") as record:
            return cls(openings_from_json(record["openings"]))

    def write(self, path: StrPath) -> None:
        """Write a file that only its owner can read. Another salt there is set aside."""
        SALT.write(path, {"openings": openings_to_json(self.openings)})

    @classmethod
    def read(cls, path: StrPath) -> "Salt":
        """Read a salt file."""
        with SALT.read(path) as record:
            return cls(openings_from_json(record["openings"]), str(path))


SaltSource = Salt | Bytes | StrPath
Salts = SaltSource | Sequence[SaltSource] | None
"""One salt for each commitment: in memory, or the path of its file."""


def listed_salts(salts: Salts) -> list[SaltSource]:
    """None, one or several salts as a list."""
    each = [salts] if isinstance(salts, Salt | Bytes | str | os.PathLike) else list(salts or ())
    for salt in each:
        if not isinstance(salt, Salt | Bytes):
            require_path(salt)
    return each


def load_salts(salts: Salts) -> list[Salt]:
    """The salts in memory."""
    return [
        x if isinstance(x, Salt) else Salt.from_bytes(x) if isinstance(x, Bytes) else Salt.read(x)
        for x in listed_salts(salts)
    ]


def openings_to_json(openings: Mapping[str, Opening]) -> Record:
    """Openings by section, as plain data."""
    return {
        key: {"digest": show_element(o.digest), "salt": show_element(o.salt), "values": o.values}
        for key, o in openings.items()
    }


def openings_from_json(record: Record) -> dict[str, Opening]:
    """The reverse of `openings_to_json`. The digest would take 1.9 for 1, so types are checked."""
    return {
        key: msgspec.convert(o | {k: parse_element(o[k]) for k in ("digest", "salt")}, Opening)
        for key, o in record.items()
    }


def read_salts(path: StrPath) -> dict[str, Opening]:
    """The openings in a salt file, by section."""
    return dict(Salt.read(path).openings)


def read_salt(path: StrPath, role: str) -> Opening:
    """The opening of all the tensors of one role."""
    openings = read_salts(path)
    if role not in openings:
        raise DataError(f"{path} holds no salt for the {role}.", SALT.remedy)
    return openings[role]
