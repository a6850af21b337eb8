"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Callable, Collection, Mapping

from jst.errors import DataError

_WORDS: Mapping[str, float] = {"true": 1, "false": 0}
_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none", "-", "?"})
_PLAIN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*(?:\.\d*)?", re.ASCII)
_TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '", "\u200b\u200e\ufeff")
_SWAP_MARKS = str.maketrans(".,", ",.")
_LONGEST = 400


def parse(text: str, decimal: str = ".") -> float | None:
    """The value of `text` with that decimal mark, or None. Integers stay exact."""
    text = text.translate(_TYPOGRAPHY).strip().lower()
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if len(text) > _LONGEST:
        return None
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not _PLAIN.fullmatch(text):
        return _WORDS.get(text)
    return int(text) if text.lstrip("+-").isdigit() and abs(int(text)) < 2**63 else float(text)


def is_missing(text: str) -> bool:
    """Tell whether a cell is empty or says that it has no value."""
    return text.strip().lower() in _MISSING


def is_number(text: str) -> bool:
    """Tell whether `text` is a number with either decimal mark."""
    return parse(text) is not None or parse(text, ",") is not None


def parse_all(
    cells: Collection[str], place_of: Callable[[str], str], *, point_is_usual: bool
) -> dict[str, float]:
    """Parse the distinct cells of a file under one decimal mark.

    The cells must settle which mark that is: 1,234 alone could be two numbers, and so could
    1.234 unless `point_is_usual`.
    """
    by_point = {text: value for text in cells if (value := parse(text)) is not None}
    if point_is_usual and len(by_point) == len(cells) and not any("," in t for t in cells):
        return by_point
    by_comma = {text: value for text in cells if (value := parse(text, ",")) is not None}
    for text in cells:
        if text not in by_point and text not in by_comma:
            fault = "is empty" if not text else f"has {text[:40]!r}, which is not a number"
            raise DataError(
                f"{place_of(text)} {fault}.", "Write a number there, or remove the row."
            )
    complete = [values for values in (by_point, by_comma) if len(values) == len(cells)]
    if not complete:
        comma, point = (next(t for t in cells if t not in each) for each in (by_point, by_comma))
        raise DataError(
            f"{place_of(comma)} has {comma!r}, but {place_of(point)} has {point!r}.",
            "Use one decimal mark throughout.",
        )
    for text in cells:
        if len(complete) == 2 and str(by_point[text]) != str(by_comma[text]):
            raise DataError(
                f"{place_of(text)} has {text!r}, "
                f"which could be {by_point[text]} or {by_comma[text]}.",
                "Leave out thousands separators, or add a 0 after the decimals.",
            )
    return complete[0]
