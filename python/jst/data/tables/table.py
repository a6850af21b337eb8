"""A table of named columns, and the records and arrays that form one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jst.data.shapes import flat_size
from jst.data.tables import names
from jst.tensors import Array, TensorSpec


@dataclass(frozen=True)
class Table:
    """Columns of one length, under a `header` with a name for each or under an empty one.

    A column is an array of numbers, or of objects: text, numbers, and None for no value.
    """

    place: str
    header: Sequence[str]
    columns: Sequence[Array]
    lines: Sequence[int] = ()
    """Each row's number in a text file or a sheet."""
    point_is_usual: bool = True
    """Whether the text 1.234 has decimals, unless other cells show that it has not."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def row_place(self, row: int) -> str:
        """Name a row for a message."""
        where = f"line {self.lines[row]}" if self.lines else f"sample {row}"
        return f"{self.place}, {where}"

    def cell_place(self, row: int, column: int) -> str:
        """Name a cell for a message."""
        name = f" ({self.header[column][:80]!r})" if self.header and self.header[column] else ""
        return f"{self.row_place(row)}, column {column + 1}{name}"


def objects(cells: Sequence[object]) -> Array:
    """A column that keeps each cell as it is."""
    return np.fromiter(cells, dtype=object, count=len(cells))


def of_records(
    place: str, records: Sequence[Mapping[str, Any]], specs: Sequence[TensorSpec]
) -> Table | None:
    """The table that has one of `records` in each row, unless they hold arrays for the inputs."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    inputs = [spec.name for spec in specs]
    scalars = [key for key in keys if not any(_is_nested(each.get(key)) for each in records)]
    if any(key in inputs for key in keys if key not in scalars) or not _are_columns(scalars, specs):
        return None
    columns = [objects([_cell(record.get(key)) for record in records]) for key in keys]
    return Table(place, [str(key) for key in keys], columns)


def of_arrays(place: str, arrays: Mapping[str, Array], specs: Sequence[TensorSpec]) -> Table | None:
    """The table that has `arrays` as its columns, unless they are just the inputs' arrays."""
    shapes = {(*array.shape, 1, 1)[:2] for array in arrays.values()}
    if (
        set(arrays) == {spec.name for spec in specs}
        or len(shapes) != 1
        or any(math.prod(array.shape[1:]) != 1 for array in arrays.values())
        or not _are_columns(list(arrays), specs)
    ):
        return None
    return Table(place, [str(key) for key in arrays], [each.ravel() for each in arrays.values()])


def of_fields(place: str, array: Array) -> Table:
    """The table in a structured array."""
    fields = array.dtype.names or ()
    return Table(place, fields, [array[field].ravel() for field in fields])


def _cell(value: object) -> object:
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _is_nested(value: object) -> bool:
    return isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0


def _are_columns(keys: Sequence[object], specs: Sequence[TensorSpec]) -> bool:
    """Keys are no promise of an order, so they must name inputs, or fill the only input."""
    header = [str(key) for key in keys]
    if any(spec.name in header and flat_size(spec) != 1 for spec in specs):
        return False
    fills = len(specs) == 1 and len(header) >= max(2, flat_size(specs[0]) or 0)
    return fills or names.count_known(header, specs) > 0
