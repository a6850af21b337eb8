"""Our JSON files: each names its format and version, and is read as untrusted."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from jst.errors import DataError, FormatError, check_version
from jst.files import StrPath, write_bytes

Record = dict[str, Any]
Bytes = bytes | bytearray | memoryview

_CONTENT = re.compile(r"""\A\W*(0[xX])?[0-9a-fA-F]{56,}\W*\Z|["']salt\\?["']|\n|[\w+=]{120}""")
"""A long number alone, a salt's JSON, several lines, or a long run such as base64."""


@dataclass(frozen=True)
class Format:
    """A kind of file. `seal` is the key that holds the SHA-256 of all the others, if any does."""

    name: str
    version: int
    remedy: str
    seal: str | None = "checksum"
    private: bool = False
    bulk: str | None = None
    """The key, if any, that holds megabytes of ASCII text. msgspec writes those much faster."""

    def record(self, fields: Mapping[str, Any]) -> Record:
        """The fields, with format, version and seal."""
        record = {"format": f"jst-{self.name}", "version": self.version, **fields}
        return record | {self.seal: _sha256(record)} if self.seal else record

    def write(self, path: StrPath, fields: Mapping[str, Any]) -> None:
        """Write a file atomically."""
        write_bytes(path, self.dump(fields), private=self.private)

    def dump(self, fields: Mapping[str, Any]) -> bytes:
        """A file's content, a key to a line."""
        lines = (self._line(key, value) for key, value in self.record(fields).items())
        return b"{\n%b\n}\n" % b",\n".join(lines)

    @contextmanager
    def read(self, path: StrPath, most_bytes: int = 1 << 28) -> Iterator[Record]:
        """Yield a file's fields. If the block trips over them, the file is called damaged."""
        require_path(path)
        with self.parse(self._content(Path(path), most_bytes), str(path), most_bytes) as record:
            yield record

    @contextmanager
    def parse(self, content: Bytes, place: str, most_bytes: int = 1 << 28) -> Iterator[Record]:
        """As `read`, from memory."""
        if memoryview(content).nbytes > most_bytes:
            raise self._error(
                f"{place} is too large: this {self.name} file has at most {most_bytes:,} bytes."
            )
        try:
            record = json.loads(bytes(content), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError):
            cut_short = self._error(f"{place} is no {self.name} file, or it is cut short.")
            raise cut_short from None  # The decoder's error holds the content, which may be secret.
        with self.check(record, place):
            yield record

    @contextmanager
    def check(self, record: Any, place: str) -> Iterator[Record]:
        """As `read`, from parsed JSON."""
        found = record.get("format") if isinstance(record, dict) else None
        if found != f"jst-{self.name}":
            other = re.fullmatch("jst-([a-z]{1,20})", str(found))
            kind = f"a {other[1]} file, not a" if other else "not a"
            raise self._error(f"{place} is {kind} {self.name} file of jst.")
        check_version(place, record.get("version"), self.version)
        try:
            rest = {key: value for key, value in record.items() if key != self.seal}
            if self.seal and record[self.seal] != _sha256(rest):
                raise ValueError(f"its {self.seal} does not match its content")
            yield record
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise self._error(f"{place} is damaged: {cause[:200]}.") from error

    def _line(self, key: str, value: Any) -> bytes:
        text = msgspec.json.encode(value) if key == self.bulk else json.dumps(value).encode()
        return b" %b: %b" % (json.dumps(key).encode(), text)

    def _content(self, path: Path, most_bytes: int) -> bytes:
        try:
            with path.open("rb") as stream:
                size = path.stat().st_size if path.is_file() else most_bytes
                return stream.read(min(size, most_bytes) + 1)
        except OSError as error:
            raise self._error(f"Cannot read {path}: {error.strerror}.") from error

    def _error(self, message: str) -> FormatError:
        return FormatError(message, self.remedy)


def require_path(path: StrPath) -> None:
    """Refuse a salt or a file's content in place of a path, before any message can quote it."""
    text = os.fspath(path)
    if _CONTENT.search(text) and not os.path.lexists(text):
        raise FormatError(
            "What was given as a path is no file, and looks like a salt or a file's content.",
            "Give the file's path. In Python, a salt or a proof can also be given as bytes.",
        )


def file_digest(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def show_element(element: int, digits: int = 64) -> str:
    """A field element, a digest or a salt as 0x and all its hexadecimal `digits`."""
    return f"0x{element:0{digits}x}"


def parse_element(text: str, digits: int = 64) -> int:
    """The number that `show_element` wrote. Raises ValueError for any other spelling.

    The error does not quote the text, which may be a salt.
    """
    if not re.fullmatch(f"0x[0-9a-f]{{{digits}}}", text):
        raise ValueError("a number is not a field element in canonical form")
    return int(text, 16)


def normal_digest(text: str) -> str:
    """A digest as a person gave it, in `show_element`'s spelling."""
    digits = text.strip().lower().removeprefix("0x")
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise DataError(
            f"A text of {len(text)} characters is not a digest.",
            "Give 0x and all 64 hexadecimal digits.",
        )
    return f"0x{digits}"


def check_circuit(place: StrPath, found: object, wanted: str) -> None:
    """Refuse a file that carries another circuit's digest."""
    if found != wanted:
        raise FormatError(
            f"{place} belongs to another circuit: {str(found)[:12]}, not {wanted[:12]}.",
            "Give the circuit folder that it was made with, or make it again with this one.",
        )


def _sha256(record: Record) -> str:
    text = json.dumps(record, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    """Readers disagree on which of two equal keys counts."""
    record = dict(pairs)
    if len(record) != len(pairs):
        raise ValueError("a key occurs twice")
    return record
