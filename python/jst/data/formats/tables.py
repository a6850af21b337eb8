"""Finding the header and the rows of values in delimited text."""

import csv
import io
import logging
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from jst.data.formats import numerals
from jst.data.formats.reading import read_text
from jst.errors import DataError

_log = logging.getLogger(__name__)

_DELIMITERS = "\t;|, "
_SNIFFED_LINES = 200


@dataclass(frozen=True)
class Table:
    """Rows of one width by line number, under a `header` of that width or an empty one."""

    header: list[str]
    rows: dict[int, list[str]]
    delimiter: str
    margin: int
    """The number of empty columns on the left, which the rows leave out."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(next(iter(self.rows.values())))


def read_table(path: Path) -> Table:
    """Read a table, passing over titles, comments, and empty rows and margins."""
    text = io.StringIO(read_text(path), newline=None).read()
    delimiter = _delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    rows = {line: row for line, row in lines if any(row) and not _is_comment(row[0])}
    header = _take_header(rows, path)
    rows = {line: row for line, row in rows.items() if row != header}
    if not rows:
        raise DataError(f"{path} has no rows of numbers.", "Give one row for each sample.")
    every = [header, *rows.values()] if header else list(rows.values())
    start = min(next(i for i, cell in enumerate(row) if cell) for row in every)
    end = max(_length(row) for row in every)
    for line, row in rows.items():
        if len(row) < end:
            raise DataError(
                f"{path}, line {line}, has {len(row)} cells where another line has {end}.",
                "Give every row the same columns. With decimal commas, separate them by ';'.",
            )
        rows[line] = row[start:end]
    if header and _length(header) < end:
        raise DataError(
            f"{path} has {_length(header)} names in its header but rows of {end} cells.",
            "Name every column or none. With decimal commas, separate the cells by ';'.",
        )
    return Table(header[start:end], rows, delimiter, start)


def _delimiter(text: str) -> str:
    """The delimiter that most lines with digits use; a comma may also be a decimal mark."""
    if declared := re.match(r'"?sep=(.)"?\s*\n', text):
        return declared[1]
    votes: Counter[str] = Counter()
    for line in text.split("\n", _SNIFFED_LINES)[:_SNIFFED_LINES]:
        bare = re.sub(r'"[^"]*"', "0", line).strip()
        delimiter = next((mark for mark in _DELIMITERS if mark in bare), ",")
        if "," in bare and re.search(r",\s|\s,", bare) and delimiter == "\t":
            delimiter = ","
        cells = [cell.strip() for cell in bare.split(delimiter)]
        votes[delimiter] += sum(map(numerals.is_number, cells[:20]))
    return max(votes, key=votes.__getitem__)


def _is_comment(first: str) -> bool:
    """Spreadsheet errors such as #DIV/0! begin like comments, but stand for values."""
    return first.startswith(("#", "sep=")) and not re.fullmatch(r"#[A-Z/0]+[!?]?|#{2,}", first)


def _length(row: list[str]) -> int:
    return next((len(row) - i for i, cell in enumerate(reversed(row)) if cell), 0)


def _take_header(rows: dict[int, list[str]], path: Path) -> list[str]:
    """Remove the rows above the first sample, and return the one that names the columns."""
    widths = Counter(sum(map(bool, row)) for row in reversed(rows.values()))
    width = max(widths, key=widths.__getitem__, default=0)
    header: list[str] = []
    for line, row in list(rows.items()):
        cells = [cell for cell in row if cell]
        words = [not numerals.is_number(cell) and not numerals.is_missing(cell) for cell in cells]
        is_title = words[0] and len(cells) < width - (not row[0])
        if not is_title and not all(words) and not _numbers_the_columns(line, rows, path):
            break
        header = header if is_title else row
        del rows[line]
    return header


def _numbers_the_columns(line: int, rows: dict[int, list[str]], path: Path) -> bool:
    """Recognise the header 0,1,2,... that pandas writes for unnamed columns."""
    row = rows[line]
    cells = [cell for cell in row if cell]
    if len(rows) < 2 or len(cells) < 2 or cells != [str(i) for i in range(len(cells))]:
        return False
    others = [other for number, other in rows.items() if number != line]
    if not row[0] and all(other[0] for other in others):
        return True
    is_header = len(cells) > 2 and all(re.search("[.,]", "".join(other)) for other in others)
    taken = "column numbers, not as a sample" if is_header else "a sample, not as column numbers"
    _log.warning("%s, line %d, counts 0,1,...; it is read as %s.", path, line, taken)
    return is_header
