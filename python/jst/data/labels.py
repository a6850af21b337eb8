"""Reading each sample's true class."""

import numpy as np

from jst.data import numerals, values
from jst.data.batch import listed
from jst.data.sources import DataSource, readers_of
from jst.data.tables import columns
from jst.data.tables.cells import read_columns
from jst.data.tables.names import plain
from jst.data.tables.table import Table
from jst.errors import DataError
from jst.tensors import Array, TensorSpec


def read_labels(source: DataSource, count: int, *, text: bool = False) -> Array:
    """One class for each of `count` samples: integers, or with `text` words.

    A table gives its only column, or the one called label, target or class.
    """
    spec = TensorSpec("labels", np.dtype(object if text else np.int64), (None,))
    parts = []
    for reader in readers_of(source):
        for stored in reader([spec]):
            if isinstance(stored, Table):
                (array,) = read_columns(stored, [_label_columns(stored)], [spec])
            else:
                array = stored.by_name([spec])[spec.name]
            if array.size:
                parts.append(values.convert(array.ravel(), spec, stored.place))
    if (found := sum(map(len, parts))) != count:
        raise DataError(
            f"There are {found} labels for {count} samples.",
            "Give one class per sample, in the samples' order. In a table, call them 'label'.",
        )
    return np.concatenate(parts)


def _label_columns(table: Table) -> list[int]:
    names = [plain(name) for name in table.header]
    every = [i for i, cells in enumerate(table.columns) if not all(map(numerals.is_missing, cells))]
    if not names and (len(table) == 1 or len(every) == 1):
        return every
    for found in (
        [i for i, name in enumerate(names) if columns.TARGET.fullmatch(name)],
        [i for i, name in enumerate(names) if columns.LIKELY_TARGET.fullmatch(name)],
        [
            i
            for i, n in enumerate(names)
            if not (columns.INDEX.fullmatch(n) or columns.ID.fullmatch(n))
        ],
    ):
        if len(found) == 1:
            return found
    raise DataError(
        f"Cannot tell which column of {table.place} has the labels: "
        f"{listed(table.header or [i + 1 for i in every])}.",
        "Call it 'label', or give a file with that column alone.",
    )
