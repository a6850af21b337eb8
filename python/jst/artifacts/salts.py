"""Salt files: what opens a digest. They are secret until their owner wants it opened."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from jst.artifacts.records import Format, Record, parse_element, show_element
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
    salt: int
    values: Flat | None = None

    @classmethod
    def fresh(cls, section: Section, values: Flat) -> "Opening":
        """Commit to `values` under a new salt."""
        salt = section.field.new_salt()
        return cls(
            section.digest(values, salt), salt, values if section.role == "outputs" else None
        )

    def check(self, section: Section, values: Flat, digest: int) -> None:
        """Raise unless `values` and this salt give `digest`."""
        if section.digest(values, self.salt) != digest:
            raise DataError(
                f"These {section.role} and this salt do not give {show_element(digest)}.",
                f"Give the {section.role} that were committed to, and their own salt file.",
            )


def openings_to_json(openings: Mapping[str, Opening]) -> Record:
    """Openings by role, as plain data."""
    return {
        role: {"digest": show_element(o.digest), "salt": show_element(o.salt), "values": o.values}
        for role, o in openings.items()
    }


def openings_from_json(record: Record) -> dict[str, Opening]:
    """The reverse of `openings_to_json`. The digest would take 1.9 for 1, so types are checked."""
    return {
        role: msgspec.convert(o | {k: parse_element(o[k]) for k in ("digest", "salt")}, Opening)
        for role, o in record.items()
    }


def write_salts(path: StrPath, openings: Mapping[str, Opening]) -> None:
    """Write a salt file that only its owner can read."""
    SALT.write(path, {"openings": openings_to_json(openings)})


def read_salts(path: StrPath) -> dict[str, Opening]:
    """The openings in a salt file, by role."""
    with SALT.read(path) as record:
        return openings_from_json(record["openings"])


def read_salt(path: StrPath, role: str) -> Opening:
    """The opening of one role."""
    openings = read_salts(path)
    if role not in openings:
        raise DataError(f"{path} holds no salt for the {role}.", SALT.remedy)
    return openings[role]
