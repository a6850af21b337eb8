"""A table's cells as the arrays of a model's inputs."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np

from jst.data import numerals
from jst.data.batch import Batch
from jst.data.shapes import flat_size
from jst.data.tables.columns import match_columns, names_to_keep
from jst.data.tables.table import Table, objects
from jst.data.tables.totals import rows_of_samples
from jst.data.values import as_words, exact_numbers, is_text, takes_missing
from jst.errors import DataError
from jst.tensors import Array, TensorSpec

_log = logging.getLogger(__name__)


def batch_of(table: Table, specs: Sequence[TensorSpec]) -> Batch:
    """The samples in a table: one for each row, or one in all if a lone column fills the input."""
    if not len(table):
        raise DataError(f"{table.place} has no samples.", "Give at least one.")
    groups = match_columns(table, specs)
    arrays = read_columns(table, groups, specs)
    if len(groups[0]) == len(specs) == 1 and len(arrays[0]) == flat_size(specs[0]) != 1:
        return Batch(table.place, [arrays[0].T], flat=True)
    names = {
        spec.name: names_to_keep(table, group)
        for spec, group in zip(specs, groups, strict=True)
        if flat_size(spec) in (None, len(group))
    }
    return Batch(table.place, arrays, flat=True, columns=names)


def read_columns(
    table: Table, groups: Sequence[Sequence[int]], specs: Sequence[TensorSpec]
) -> list[Array]:
    """An array [rows, columns] for each input and its group of columns."""
    inputs = list(zip(specs, groups, strict=True))
    numeric = [column for spec, group in inputs if not is_text(spec.dtype) for column in group]
    numbers = _parse(table, numeric)
    rows = rows_of_samples(table, numbers, set(itertools.chain(*groups)))
    arrays = []
    for spec, group in inputs:
        if is_text(spec.dtype):
            arrays.append(np.stack([_words(table, column, rows) for column in group], axis=1))
            continue
        for column in [] if takes_missing(spec) else group:
            _refuse_missing(table, column, rows[np.isnan(numbers[column][rows].astype(float))])
        parts = [numbers[column][rows] for column in group]
        if len({part.dtype for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        arrays.append(exact_numbers(np.stack(parts, axis=1), spec))
    return arrays


def _words(table: Table, column: int, rows: Array) -> Array:
    words = as_words(table.columns[column][rows])
    if (at := next((i for i, word in enumerate(words) if word != word.strip()), None)) is not None:
        place = table.cell_place(rows[at], column)
        _log.warning("%s has %r; the spaces count as part of the word.", place, words[at][:40])
    return words


def _parse(table: Table, columns: Sequence[int]) -> dict[int, Array]:
    """The numbers in these columns, all under one decimal mark, with NaN where one is missing."""
    numbers = {i: table.columns[i] for i in columns if table.columns[i].dtype.kind in "biuf"}
    mixed = [column for column in columns if column not in numbers]
    if mixed:
        width = len(mixed)
        cells = [table.columns[i].astype(str if _is_time(table, i) else object) for i in mixed]
        parsed = numerals.parse_all(
            np.stack(cells, axis=1).ravel().tolist(),
            lambda index: table.cell_place(index // width, mixed[index % width]),
            point_is_usual=table.point_is_usual,
        )
        numbers |= {column: objects(parsed[at::width]) for at, column in enumerate(mixed)}
    return numbers


def _is_time(table: Table, column: int) -> bool:
    """NumPy would turn a time into a count of nanoseconds."""
    return table.columns[column].dtype.kind in "mM"


def _refuse_missing(table: Table, column: int, rows: Array) -> None:
    if len(rows):
        cell = table.columns[column][rows[0]]
        fault = "is empty" if cell in ("", None) else f"has {str(cell)!r}, a missing value"
        raise DataError(
            f"{table.cell_place(rows[0], column)} {fault}, and the model needs a number there.",
            "Write a number there, or remove the row.",
        )
