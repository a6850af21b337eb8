"""Telling which names in a header are a model's."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from jst.tensors import TensorSpec

_NUMBERED = re.compile(r"(.*?)[ _.:\[]*(\d{1,9})\]?")


def plain(name: str) -> str:
    """A name without the differences that people do not see or mean: case and spacing."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def sanitized(name: str) -> str:
    """A column's name as skl2onnx gives it to an input, and then plain."""
    return plain(re.sub(r"[^\w+]", "_", unicodedata.normalize("NFC", name)))


def numbered(name: str) -> tuple[str, int] | None:
    """The stem and the number of a name such as x_3, x[3] or 3."""
    match = _NUMBERED.fullmatch(name)
    return (plain(match[1]), int(match[2])) if match else None


class Header:
    """Finds columns by name. The nearest spelling wins."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = _positions(names, str)
        self._plain = _positions(names, plain)
        self._sanitized = _positions(names, sanitized)
        self._stems = _positions(names, lambda name: (numbered(name) or ("",))[0])
        self._names = names

    def find(self, name: str) -> list[int]:
        """The columns that are called `name`."""
        return self._exact.get(name) or self._plain.get(plain(name), [])

    def find_input(self, name: str) -> list[int]:
        """The columns that an exporter would turn into the input `name`."""
        return self.find(name) or self._sanitized.get(sanitized(name), [])

    def find_values(self, name: str) -> list[int]:
        """The columns NAME_0, NAME[1] and so on, in the order of their numbers."""
        found = self._stems.get(plain(name), [])
        return sorted(found, key=lambda column: numbered(self._names[column]) or ("", 0))


def count_known(names: Sequence[str], specs: Sequence[TensorSpec]) -> int:
    """How many of `names` are those of inputs, or of their columns in calibration."""
    header = Header(names)
    found: set[int] = set()
    for spec in specs:
        found.update(header.find_input(spec.name), header.find_values(spec.name))
        found.update(column for name in spec.columns for column in header.find(name))
    return len(found)


def _positions(names: Sequence[str], key: Callable[[str], str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for column, name in enumerate(names):
        if found := key(name):
            positions[found].append(column)
    return positions
