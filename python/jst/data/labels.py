"""Reading each sample's true class."""

from collections.abc import Sequence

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


def read_labels(source: DataSource, count: int, words: Sequence[str] = ()) -> Array:
    """The class number of each of `count` samples. Those of a model's `words` are their places.

    A table gives its only column, or the one called label, target or class.
    """
    spec = TensorSpec("labels", np.dtype(object if words else np.int64), (None,))
    parts = []
    for reader in readers_of(source):
        for stored in reader([spec]):
            if isinstance(stored, Table):
                (array,) = read_columns(stored, [_label_columns(stored)], [spec])
            else:
                array = stored.by_name([spec])[spec.name]
                array = values.as_words(array) if words else array
            if array.size:
                parts.append(values.convert(array.ravel(), spec, stored.place))
    if (found := sum(map(len, parts))) != count:
        raise DataError(
            f"There are {found} labels for {count} samples.",
            "Give one class per sample, in the samples' order. In a table, call them 'label'.",
        )
    labels = np.concatenate(parts)
    return _numbers_of(labels, words) if words else labels


def _numbers_of(labels: Array, words: Sequence[str]) -> Array:
    numbers = {word: number for number, word in enumerate(words)}
    if not any(word.isdecimal() for word in words):
        numbers |= {str(number): number for number in range(len(words))}
    if unknown := [label for label in dict.fromkeys(labels) if label not in numbers]:
        raise DataError(
            f"The labels have {listed(unknown)}, which the model never gives.",
            f"Its classes are {listed(words)}.",
        )
    return np.array([numbers[label] for label in labels], np.int64)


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
