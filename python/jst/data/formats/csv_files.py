"""Samples in CSV and TSV: one per row, each input's values flat."""

import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jst.data.batch import Batch, listed
from jst.data.formats import numerals
from jst.data.formats.tables import Table, read_table
from jst.data.shapes import show, unit_batch
from jst.errors import DataError
from jst.tensors import Array, TensorSpec

_log = logging.getLogger(__name__)

_BOOKKEEPING = frozenset({"", "unnamed: 0", "index", "id", "label", "target", "class"})
_NUMBERED = re.compile(r"(.*?)[ _.:\[]*(\d{1,9})\]?")


def read_csv(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    """Match columns to inputs by the header's names, or else in order."""
    table = read_table(path)
    groups = _by_name(table, specs) or _in_order(table, specs, path)
    used = set(itertools.chain(*groups))
    if unused := [name for column, name in enumerate(table.header) if name and column not in used]:
        _log.warning("%s: the column %s is not an input and is left out.", path, listed(unused))
    arrays = [_values(table, _by_number(table, columns, path), path) for columns in groups]
    if table.width == 1 and len(table.rows) == _size(specs[0]):
        arrays = [arrays[0].T]
    yield Batch(str(path), arrays, flat=True)


def _size(spec: TensorSpec) -> int | None:
    shape = unit_batch(spec.shape)
    return None if None in shape else math.prod(size or 0 for size in shape)


def _by_name(table: Table, specs: Sequence[TensorSpec]) -> list[list[int]]:
    """Columns named NAME, NAME_0, NAME[0] and so on, if every input has its share."""
    names = [spec.name.casefold() for spec in specs]
    groups: dict[str, list[int]] = {name: [] for name in names}
    for column, title in enumerate(title.casefold() for title in table.header):
        numbered = _NUMBERED.fullmatch(title)
        owner = numbered[1] if numbered and title not in groups else title
        groups.get(owner, []).append(column)
    complete = len(groups) == len(specs) and all(
        groups[name] and _size(spec) in (None, len(groups[name]))
        for name, spec in zip(names, specs, strict=True)
    )
    return list(groups.values()) if complete else []


def _in_order(table: Table, specs: Sequence[TensorSpec], path: Path) -> list[list[int]]:
    sizes = [_size(spec) for spec in specs]
    total = sum(size or 0 for size in sizes)
    columns = list(range(table.width))
    if table.header and (table.width != total or not table.header[0]):
        columns = [i for i in columns if table.header[i].casefold() not in _BOOKKEEPING]
    if table.header and len(columns) > total > 0:
        columns = [i for i in columns if not _is_text(table, i)]
    titles = [table.header[i] for i in columns if table.header]
    if len(titles) > 1 and not all(map(_NUMBERED.fullmatch, titles)):
        _log.warning("%s: the model names no columns; reading %s in order.", path, listed(titles))
    if len(specs) == 1:
        return [columns]
    named = {spec.name for spec in specs} & set(table.header)
    if None in sizes or total != len(columns) or named:
        wanted = ", ".join(f"{spec.name} {show(spec.shape)}" for spec in specs)
        raise DataError(
            f"The {len(columns)} columns of {path} do not match the inputs {wanted}.",
            "Give a header that names each value's input: NAME, or NAME_0, NAME_1, ...",
        )
    remaining = iter(columns)
    return [list(itertools.islice(remaining, size)) for size in sizes]


def _is_text(table: Table, column: int) -> bool:
    return not any(numerals.is_number(row[column]) for row in table.rows.values())


def _by_number(table: Table, columns: list[int], path: Path) -> list[int]:
    """Put columns x0, x2, x1 in the order of their numbers."""
    matches = [_NUMBERED.fullmatch(table.header[i].casefold()) for i in columns if table.header]
    stems = {match[1] if match else None for match in matches}
    numbers = [int(match[2]) for match in matches if match]
    if len(stems) != 1 or len(set(numbers)) != len(columns) or numbers == sorted(numbers):
        return columns
    _log.warning("%s: the columns are read in the order of the numbers in their names.", path)
    return [column for _, column in sorted(zip(numbers, columns, strict=True))]


def _values(table: Table, columns: list[int], path: Path) -> Array:
    def place_of(text: str) -> str:
        line, column = next(
            (line, i) for line, row in table.rows.items() for i in columns if row[i] == text
        )
        return f"{path}, line {line}, column {table.margin + column + 1}"

    cells = dict.fromkeys(row[column] for row in table.rows.values() for column in columns)
    values = numerals.parse_all(cells, place_of, point_is_usual=table.delimiter != ";")
    return np.array([[values[row[column]] for column in columns] for row in table.rows.values()])
