"""Tables in Excel workbooks."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jst.data import limits, numerals
from jst.data.batch import listed
from jst.data.formats.reading import open_archive
from jst.data.tables.grid import find_table
from jst.data.tables.header import Rows, filled, text
from jst.data.tables.names import count_known
from jst.data.tables.table import Table
from jst.errors import DataError
from jst.tensors import TensorSpec

_log = logging.getLogger(__name__)

_SEARCHED_ROWS = 30


def read_workbook(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Table]:
    """Read the first visible sheet with the model's names, or else with rows of numbers."""
    with open_archive(path, limits.MAX_TEXT_BYTES):
        stored = _sheets(path, formulas=False)
    grids = {name: grid for name, rows in stored.items() if (grid := _grid(path, rows))}
    if not grids:
        raise DataError(f"{path} has no visible sheet with values.", "Save it again from Excel.")
    name = max(grids, key=lambda name: _merit(grids[name], specs))
    if others := [other for other in grids if other != name]:
        _log.warning("%s: the sheet %r is read, and %s left out.", path, name, listed(others))
    place = f"{path}, sheet {name!r}"
    if any(None in row for row in stored[name]):
        _require_results(place, stored[name], _sheets(path, formulas=True)[name])
    yield find_table(place, grids[name], specs)


def _sheets(path: Path, *, formulas: bool) -> dict[str, list[Sequence[Any]]]:
    import openpyxl

    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas)
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible:
            sheet.reset_dimensions()  # Some programs state a size that cuts rows off.
        return {sheet.title: list(sheet.values) for sheet in visible}


def _grid(path: Path, rows: Sequence[Sequence[Any]]) -> Rows:
    """The rows up to the last with a value, all as wide as the widest."""
    grid = {line: [_cell(value) for value in row] for line, row in enumerate(rows, start=1)}
    last = max((line for line, row in grid.items() if filled(row)), default=0)
    width = max((i + 1 for row in grid.values() for i, c in enumerate(row) if c != ""), default=0)
    limits.check_size(f"A sheet of {path}", 8 * last * width, limits.MAX_TEXT_BYTES)
    return {line: (grid[line] + [""] * width)[:width] for line in range(1, last + 1)}


def _cell(value: object) -> str | float:
    if isinstance(value, int | float):
        return value
    return "" if value is None or not str(value).strip() else str(value)


def _merit(grid: Rows, specs: Sequence[TensorSpec]) -> tuple[int, int]:
    top = [row for row in grid.values() if filled(row)][:_SEARCHED_ROWS]
    known = max(count_known([text(cell) for cell in row], specs) for row in top)
    return known, max(sum(map(numerals.is_number, row)) for row in top)


def _require_results(
    place: str, results: Sequence[Sequence[Any]], formulas: Sequence[Sequence[Any]]
) -> None:
    """A formula that no spreadsheet has computed reads as an empty cell, and so does ""."""
    for line, rows in enumerate(zip(results, formulas, strict=True), start=1):
        for column, (result, formula) in enumerate(zip(*rows, strict=True), start=1):
            if result is None and formula and '""' not in str(formula):
                raise DataError(
                    f"{place}, line {line}, column {column} has a formula without its result.",
                    "Open the workbook in a spreadsheet program, and save it again.",
                )
