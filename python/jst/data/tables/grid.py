"""Finding the header and the rows of samples in a grid of cells, as text files and sheets have.

Whatever is left out, other than blank lines, is named in a warning.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from jst.data import numerals
from jst.data.batch import listed
from jst.data.tables.header import Row, Rows, filled, take_header, text
from jst.data.tables.table import Table, objects
from jst.errors import DataError
from jst.tensors import TensorSpec

_log = logging.getLogger(__name__)

_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|#{2,}")


def find_table(
    place: str, grid: Mapping[int, Row], specs: Sequence[TensorSpec], *, point_is_usual: bool = True
) -> Table:
    """The table among the rows of `grid`, which go by their line numbers. "" is an empty cell."""
    rows = {line: row for line, row in grid.items() if filled(row)}
    comments = _take_comments(place, rows)
    before = set(rows)
    header = take_header(place, rows, comments, specs)
    _leave_out(place, sorted(before - set(rows) - set(header)), "is a title or a second header")
    _leave_out(place, [line for line in comments if line not in header], "is a comment")
    names = [text(cell) for row in header.values() for cell in row]
    repeats = [line for line, row in rows.items() if row in header.values()]
    _leave_out(place, repeats, "repeats the header")
    for line in repeats:
        del rows[line]
    if not rows:
        raise DataError(f"{place} has no rows of values.", "Give one row for each sample.")
    width = _width(place, rows, names)
    _leave_out(place, _empty_rows(grid, rows, width, specs), "has only empty cells")
    columns = [objects([row[column] for row in rows.values()]) for column in range(width)]
    return Table(place, names[:width], columns, list(rows), point_is_usual)


def _leave_out(place: str, lines: Sequence[int], reason: str) -> None:
    if lines:
        _log.warning("%s, line %s, %s and is left out.", place, listed(lines), reason)


def _take_comments(place: str, rows: Rows) -> Rows:
    """Remove the lines that start with #, unless they are rows with an id such as #1002."""
    marked = {
        line: row
        for line, row in rows.items()
        if text(row[0]).startswith("#") and not _SPREADSHEET_ERROR.fullmatch(text(row[0]))
    }
    if not marked:
        return {}
    unmarked = [row for line, row in rows.items() if line not in marked]
    usual = Counter(map(len, reversed(unmarked or [*marked.values()]))).most_common(1)[0][0]
    starts_with_numbers = bool(unmarked) and numerals.is_number(unmarked[-1][0])
    comments = {}
    for line, row in marked.items():
        spaced = text(row[0])[1:2] in (" ", "\t", "#")
        has_values = any(map(numerals.is_number, row[1:]))
        is_row = len(row) >= usual and (has_values or (not spaced and len(filled(row)) >= usual))
        if not is_row or (spaced and starts_with_numbers):
            comments[line] = rows.pop(line)
        elif spaced:
            _log.warning("%s, line %d, starts with #, but is read as a row.", place, line)
    return comments


def _width(place: str, rows: Rows, names: Sequence[str]) -> int:
    """The number of columns, which every row must have."""
    width = max(map(_length, [names, *rows.values()]))
    if not names:
        width = max(width, min(map(len, rows.values())))
    for line, row in rows.items():
        if len(row) < width:
            raise DataError(
                f"{place}, line {line}, has {len(row)} cells where another line has {width}.",
                "Give every row the same columns. With decimal commas, separate them by ';'.",
            )
    if names and _length(names) < width:
        raise DataError(
            f"{place} has {_length(names)} names in its header but rows of {width} cells.",
            "Name every column or none. With decimal commas, separate the cells by ';'.",
        )
    return width


def _length(row: Row) -> int:
    return next((len(row) - i for i, cell in enumerate(reversed(row)) if cell != ""), 0)


def _empty_rows(
    grid: Mapping[int, Row], rows: Rows, width: int, specs: Sequence[TensorSpec]
) -> list[int]:
    """The lines that may stand for a sample whose values are all missing."""
    first, last = min(rows), max(rows)
    ends = (0, max(grid) + 1) if any(spec.missing for spec in specs) else (first, last)
    return [
        line
        for line, row in grid.items()
        if not filled(row)
        and (ends[0] < line < ends[1] if row else width == 1 and first < line < last)
    ]
