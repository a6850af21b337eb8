"""Telling a grid's header from the titles above it and the samples below it."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Sequence

from jst.data import numerals
from jst.data.tables.names import count_known
from jst.data.values import is_text
from jst.errors import DataError
from jst.tensors import TensorSpec

_log = logging.getLogger(__name__)

Row = Sequence[str | float]
Rows = dict[int, Row]

_YEARS = range(1900, 2101)
_SEARCHED_ROWS = 200
_UNIT = re.compile(r"[-–—:=]+|\(\D.*\)|\[\D.*\]")


def filled(row: Row) -> Row:
    """The cells that are not empty."""
    return [cell for cell in row if cell != ""]


def text(cell: str | float) -> str:
    """A cell as a name."""
    return cell.strip() if isinstance(cell, str) else f"{cell:.15g}"


def take_header(place: str, rows: Rows, comments: Rows, specs: Sequence[TensorSpec]) -> Rows:
    """Remove the rows above the first sample, and return the one that names the columns, if any."""
    top = dict(itertools.islice(rows.items(), _SEARCHED_ROWS))
    counts = Counter(len(filled(row)) for row in reversed(top.values()))
    width = max(counts, key=counts.__getitem__, default=0)
    headers = _headers(place, top, width, specs)
    if headers:
        above = [line for line in top if line <= max(headers)]
        above += [line for line in [*top][len(above) :][:1] if _has_only_units(top[line])]
    else:
        above = list(itertools.takewhile(lambda line: _is_title(top[line], width, specs), top))
        headers = _commented_header(comments, min(top, default=0), specs)
    for line in above:
        del rows[line]
    if not headers:
        return {}
    best = max(headers, key=lambda line: _merit(headers[line], specs))
    return {best: headers[best]}


def _merit(row: Row, specs: Sequence[TensorSpec]) -> tuple[int, int]:
    """A row of units or of groups has fewer of the model's names, or fewer distinct ones."""
    return _known(row, specs), len(set(filled(row)))


def _known(row: Row, specs: Sequence[TensorSpec]) -> int:
    return count_known([text(cell) for cell in row], specs)


def _is_word(cell: str | float) -> bool:
    return not numerals.is_number(cell) and not numerals.is_missing(cell)


def _has_only_units(row: Row) -> bool:
    return all(_UNIT.fullmatch(text(cell)) for cell in filled(row))


def _is_title(row: Row, width: int, specs: Sequence[TensorSpec]) -> bool:
    takes_text = any(is_text(spec.dtype) for spec in specs)
    return not takes_text and len(filled(row)) < width and all(map(_is_word, filled(row)))


def _headers(place: str, rows: Rows, width: int, specs: Sequence[TensorSpec]) -> Rows:
    """The rows above the first sample that may name the columns."""
    takes_text = any(is_text(spec.dtype) for spec in specs)
    stored = sum(len(spec.columns) for spec in specs)
    found: Rows = {}
    for line, row in rows.items():
        cells, known = filled(row), _known(row, specs)
        below = [other for number, other in rows.items() if number > line]
        is_narrow = len(cells) < width - (row[0] == "")
        is_words = not any(map(numerals.is_number, cells)) and any(map(_is_word, cells))
        if found and (takes_text or is_narrow or not all(map(_is_word, cells))):
            break
        if known >= stored > 0 or (known > 1 and is_words) or (known and not is_narrow):
            found[line] = row
        elif is_narrow and _is_word(cells[0]):
            continue
        elif is_words and (not takes_text or _heads_text(place, line, row, below)):
            found[line] = row
        elif not is_words and _heads_with_numbers(place, line, row, below):
            return {line: row}
        else:
            break
    return found


def _commented_header(comments: Rows, first: int, specs: Sequence[TensorSpec]) -> Rows:
    """`numpy.savetxt` writes the header as a comment."""
    above = [line for line in comments if line < first]
    if not above:
        return {}
    start, *rest = comments[above[-1]]
    names = filled([text(start).lstrip("# "), *rest])
    is_list = len(names) > 1 and all(_is_word(name) and " " not in text(name) for name in names)
    return {above[-1]: names} if _known(names, specs) > 1 or (is_list and len(names) > 2) else {}


def _heads_text(place: str, line: int, row: Row, below: Sequence[Row]) -> bool:
    """Whether a row of words is a header, where the samples have words too."""
    pairs = [(a, b) for other in below for a, b in zip(row, other, strict=False) if _is_word(a)]
    if any(numerals.is_number(under) for _, under in pairs):
        return True
    if not below or any(cell == under for cell, under in pairs):
        return False
    _log.warning("%s, line %d, is read as the header, not as a sample.", place, line)
    return True


def _are_years_a_header(place: str, under: Sequence[Row], *, sure: bool) -> bool:
    """They are, unless the numbers under them look much the same."""
    numbers = [numerals.parse(cell) or 0 for row in under for cell in row]
    if all(number in _YEARS for number in numbers):
        return False
    if not sure and any(1000 <= number <= 3000 for number in numbers):
        raise DataError(
            f"{place}, could be a header of years or a sample.",
            "Give the columns a header of names, such as y2023, in its place or above it.",
        )
    return True


def _heads_with_numbers(place: str, line: int, row: Row, below: Sequence[Row]) -> bool:
    """Whether a row is a header of years, or the 0,1,2,... that pandas writes."""
    values = {i: value for i, cell in enumerate(row) if (value := numerals.parse(cell)) is not None}
    numbers = list(values.values())
    if not below or not numbers or not all(text(row[i]).isdecimal() for i in values):
        return False
    under = [[other[i] for i in values if i < len(other)] for other in below]
    over_numbers = any(
        _is_word(cell) and numerals.is_number(other)
        for cell, other in zip(row, below[0], strict=False)
    )
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    in_order = bool(steps) and (min(steps) > 0 or max(steps) < 0)
    all_reals = all(any(mark in text(c) for c in each for mark in ".,") for each in under)
    if all(number in _YEARS for number in numbers) and (in_order or over_numbers or all_reals):
        sure = over_numbers or (len(numbers) > 2 and (all_reals or steps in ({1}, {-1})))
        where = f"{place}, line {line}"
        is_header = len(filled(row)) > 1 and _are_years_a_header(where, under, sure=sure)
    elif steps == {1} and numbers[0] == 0:
        if row[0] == "" and all(other[0] != "" for other in below):
            return True
        is_header = over_numbers or (len(numbers) > 2 and all_reals)
    elif in_order and len(steps) == 1 and len(numbers) > 2 and all_reals:
        is_header = over_numbers
    else:
        return False
    taken = "as column numbers, not as a sample" if is_header else "as a sample, not as a header"
    _log.warning("%s, line %d, could be a header; it is read %s.", place, line, taken)
    return is_header
