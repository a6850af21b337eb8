"""Rows that sum up a table, and are no samples."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping

import numpy as np

from jst.data import numerals
from jst.data.tables.table import Table
from jst.errors import DataError
from jst.tensors import Array, Reals

_log = logging.getLogger(__name__)

_TOTAL = re.compile(
    r"((grand|sub|column)[ -]?)?(total[es]?|sum|summe|gesamt|totaal|suma|somme|合计|合計|итого)"
    r"( .*|:)?|.* total:?",
    re.IGNORECASE,
)
_STATISTIC = re.compile(
    r"(all|average|avg|mean|median|min|max|count|std|stdev)[.:]?", re.IGNORECASE
)
_STATISTICS: list[Callable[..., Reals]] = [
    np.nansum,
    np.nanmean,
    np.nanmedian,
    np.nanmin,
    np.nanmax,
]
_ROUNDING = 0.005


def rows_of_samples(table: Table, numbers: Mapping[int, Array], used: Collection[int]) -> Array:
    """The indices of all rows but those that both their label and their numbers show as totals.

    `numbers` has the inputs' numeric columns, and `used` all of the inputs' columns.
    """
    is_sample = np.ones(len(table), dtype=bool)
    if len(table) < 2 or not numbers:
        return np.flatnonzero(is_sample)
    values = np.stack([column.astype(float) for column in numbers.values()], axis=1)
    labels = _labels(table, numbers, used)
    is_sample[list(labels)] = False
    others, start = values[is_sample], 0
    for row, label in sorted(labels.items()):
        place = f"{table.row_place(row)}, is called {label[:40]!r}"
        if any(_sums_up(label, values[row], rows) for rows in (others, values[start:row])):
            _log.warning("%s and sums up other rows; it is left out.", place)
        elif _TOTAL.fullmatch(label) and " " not in label.lower().removeprefix("grand "):
            raise DataError(
                f"{place}, but is not the sum of the other rows.",
                "Remove it if it is a total, or rename it if it is a sample.",
            )
        else:
            _log.warning("%s; it is read as a sample.", place)
            is_sample[row] = True
        start = row + 1
    if not labels:
        _check_last(table, values, has_labels=len(used) < len(table.header))
    return np.flatnonzero(is_sample)


def _labels(table: Table, numeric: Collection[int], used: Collection[int]) -> dict[int, str]:
    """The words that may mark totals, by row. In an input's column they are mostly categories."""
    labels: dict[int, str] = {}
    for column, cells in enumerate(table.columns):
        if column in numeric or cells.dtype.kind not in "OU":
            continue
        counts = Counter(cell for cell in cells if isinstance(cell, str))
        words = {word for word in counts if _TOTAL.fullmatch(word.strip())}
        if column in used:
            words = {word for word in words if counts[word] == 1 and word == cells[-1]}
        else:
            words |= {w for w in counts if counts[w] == 1 and _STATISTIC.fullmatch(w.strip())}
        for word in words:
            labels |= dict.fromkeys(np.flatnonzero(cells == word).tolist(), str(word).strip())
    return labels


def _sums_up(label: str, row: Reals, others: Reals) -> bool:
    statistics = _STATISTICS[:1] if _TOTAL.fullmatch(label) else _STATISTICS
    stated = ~np.isnan(row) & ~np.isnan(others).all(axis=0)
    return bool(len(others) > 1 and stated.any()) and any(
        np.allclose(row[stated], statistic(others[:, stated], axis=0), rtol=_ROUNDING, atol=0)
        for statistic in statistics
    )


def _check_last(table: Table, values: Reals, *, has_labels: bool) -> None:
    """Point out a last row that is the sum of the others, under a name that we do not know."""
    above = np.nan_to_num(values[:-1])
    telling = np.count_nonzero(np.count_nonzero(above, axis=0) > 2) > 1
    if not telling or not np.allclose(values[-1], above.sum(axis=0), rtol=1e-6, atol=0):
        return
    place = f"{table.row_place(len(table) - 1)}, is the total of the rows above it"
    if has_labels and not all(numerals.is_number(column[-1]) for column in table.columns):
        raise DataError(f"{place}.", "Remove it if it is a total, or move it up if it is a sample.")
    _log.warning("%s; it is read as a sample.", place)
