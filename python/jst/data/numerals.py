"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

import numpy as np

from jst.errors import DataError

_WORDS: Mapping[str, float] = {"true": 1, "false": 0}
_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "?"})
_PLAIN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*(?:\.\d*)?", re.ASCII)
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789+-.,"}
_TYPOGRAPHY = _FULL_WIDTH | str.maketrans("\u2212\u00a0\u202f\u2019", "-  '", "\u200b\u200e\ufeff")
_ACCOUNTING = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-")
_SWAP_MARKS = str.maketrans(".,", ",.")
_LONGEST = 400


def parse(cell: object, decimal: str = ".") -> float | None:
    """The value of a cell under that decimal mark, or None. Integers stay exact."""
    if not isinstance(cell, str):
        return _typed(cell)
    text = cell.translate(_TYPOGRAPHY).strip().lower()
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if len(text) > _LONGEST:
        return None
    if negative := _ACCOUNTING.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not _PLAIN.fullmatch(text):
        return _WORDS.get(text)
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 22 else real(text)


def real(text: str) -> float:
    """The value of a plain numeral: an integer if it is one that a double might round."""
    value = float(text)
    if 2**53 <= abs(value) <= 2**64 and (exact := Decimal(text)) == int(exact):
        return int(exact)
    return value


def is_missing(cell: object) -> bool:
    """Tell whether a cell is empty or says that it has no value."""
    if isinstance(cell, str):
        return cell.strip().lower() in _MISSING
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def is_number(cell: object) -> bool:
    """Tell whether a cell is a number with either decimal mark."""
    return parse(cell) is not None or parse(cell, ",") is not None


def parse_all(
    cells: Sequence[object], place_of: Callable[[int], str], *, point_is_usual: bool
) -> list[float]:
    """Parse the cells of a file under one decimal mark. A missing value becomes NaN."""
    texts = dict.fromkeys(cell for cell in cells if isinstance(cell, str))
    parsed = _parse_texts(
        [text for text in texts if not is_missing(text)],
        lambda text: place_of(cells.index(text)),
        point_is_usual,
    )
    values = []
    for index, cell in enumerate(cells):
        value = parsed.get(cell) if isinstance(cell, str) else _typed(cell)
        if value is None and not is_missing(cell):
            raise _not_a_number(place_of(index), str(cell))
        values.append(math.nan if value is None else value)
    return values


def _typed(cell: object) -> float | None:
    if isinstance(cell, float):
        return cell
    if isinstance(cell, int | np.integer | np.bool_):
        return int(cell) if abs(int(cell)) < 2**64 else float(Decimal(int(cell)))
    if isinstance(cell, Decimal):
        return real(str(cell))
    return float(cell) if isinstance(cell, np.floating) else None


def _not_a_number(place: str, text: str) -> DataError:
    return DataError(
        f"{place} has {text[:40]!r}, which is not a number.",
        "Write a plain number there, or remove the row.",
    )


def _parse_texts(
    texts: Sequence[str], place_of: Callable[[str], str], point_is_usual: bool
) -> dict[str, float]:
    """The texts must settle the decimal mark: 1,234 alone could be two numbers, and so could
    1.234 unless `point_is_usual`.
    """
    by_point = {text: value for text in texts if (value := parse(text)) is not None}
    if point_is_usual and len(by_point) == len(texts) and not any("," in t for t in texts):
        return by_point
    by_comma = {text: value for text in texts if (value := parse(text, ",")) is not None}
    for text in texts:
        if text not in by_point and text not in by_comma:
            raise _not_a_number(place_of(text), text)
    complete = [values for values in (by_point, by_comma) if len(values) == len(texts)]
    if not complete:
        comma, point = (next(t for t in texts if t not in each) for each in (by_point, by_comma))
        raise DataError(
            f"{place_of(comma)} has {comma!r}, but {place_of(point)} has {point!r}.",
            "Use one decimal mark throughout.",
        )
    for text in texts:
        if len(complete) == 2 and str(by_point[text]) != str(by_comma[text]):
            raise DataError(
                f"{place_of(text)} has {text!r}, "
                f"which could be {by_point[text]} or {by_comma[text]}.",
                "Leave out thousands separators, or add a 0 after the decimals.",
            )
    return complete[0]
