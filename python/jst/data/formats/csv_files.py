"""Tables in CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from jst.data import numerals
from jst.data.formats.reading import read_text
from jst.data.tables.grid import find_table
from jst.data.tables.table import Table
from jst.data.values import is_text
from jst.errors import DataError
from jst.tensors import TensorSpec

_DELIMITERS = "\t;|, "
_DECLARED = re.compile(r'"?sep=(.)"?[^\w\n]*(?=\n)')
_SNIFFED_LINES = 200


def read_csv(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Table]:
    """Read the table in a delimited text file."""
    text = io.StringIO(read_text(path), newline=None).read()
    takes_text = any(is_text(spec.dtype) for spec in specs)
    if declared := _DECLARED.match(text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _delimiter(text, takes_text=takes_text)
    padded = not takes_text or _is_padded(text, delimiter, specs)
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=padded, strict=True
    )
    try:
        lines = [(reader.line_num, [c if c.strip() else "" for c in row]) for row in reader]
    except csv.Error as error:
        raise DataError(
            f"{path}, line {reader.line_num}: {error}.",
            'Close each quote at the end of its cell, and write "" for a quote inside one.',
        ) from error
    yield find_table(str(path), dict(lines), specs, point_is_usual=delimiter != ";")


def _is_padded(text: str, delimiter: str, specs: Sequence[TensorSpec]) -> bool:
    """Whether a space stands before a quote, or before an input's name in the header.

    Otherwise words keep their spaces, as they do in pandas and so in a model's categories.
    """
    names = text.partition("\n")[0].casefold().split(delimiter)
    return f'{delimiter} "' in text or any(f" {spec.name.casefold()}" in names for spec in specs)


def _delimiter(text: str, *, takes_text: bool) -> str:
    """The delimiter that gives the most numbers, or else that most lines use.

    A comma may also be a decimal mark, and a space may lie inside a text.
    """
    marks = _DELIMITERS.strip(" ") if takes_text else _DELIMITERS
    numbers: Counter[str] = Counter()
    lines: Counter[str] = Counter()
    for line in text.split("\n", _SNIFFED_LINES)[:_SNIFFED_LINES]:
        unquoted = re.sub(r'"[^"]*"', "0", line).strip()
        delimiter = next((mark for mark in marks if mark in unquoted), ",")
        if re.search(r",\s|\s,", unquoted) and delimiter == "\t" and not takes_text:
            delimiter = ","
        numbers[delimiter] += sum(map(numerals.is_number, unquoted.split(delimiter)[:20]))
        lines[delimiter] += bool(unquoted)
    return max(numbers, key=lambda mark: (numbers[mark], lines[mark]))
