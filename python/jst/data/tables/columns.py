"""Giving each input its columns of a table: by name where there are names, or else in order."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Sequence

from jst.data import numerals
from jst.data.batch import listed
from jst.data.shapes import flat_size, show
from jst.data.tables.names import Header, numbered, plain
from jst.data.tables.table import Table
from jst.data.values import is_text
from jst.errors import DataError
from jst.tensors import TensorSpec

_log = logging.getLogger(__name__)

INDEX = re.compile(r"|#|unnamed:_\d+|index|index_level_\d+")
ID = re.compile(r"(.*_)?id")
TARGET = re.compile(r"labels?|targets?|class")
LIKELY_TARGET = re.compile(r"y|outcome|(is_)?(default|defaulted|fraud|churn)|.*_(label|target)")
"""These also name features, so they count only in the first or the last column."""


def match_columns(table: Table, specs: Sequence[TensorSpec]) -> list[list[int]]:
    """The columns of each input, in the order of its flat values."""
    header = Header(table.header)
    named = [_by_name(table, header, spec, specs) for spec in specs]
    if all(named):
        groups = named
    else:
        _require_unnamed(table, header, specs, named)
        groups = _in_order(table, specs)
    uses = Counter(itertools.chain(*groups))
    if shared := [table.header[column] for column, count in uses.items() if count > 1]:
        raise DataError(
            f"{table.place}: the column {listed(shared)} could be either of two inputs.",
            "Spell each column's name exactly as the model does.",
        )
    numbers = (i + 1 if any(cells) else 0 for i, cells in enumerate(table.columns))
    titles: Sequence[object] = table.header or list(numbers)
    if unused := [title for column, title in enumerate(titles) if title and column not in uses]:
        _log.warning(
            "%s: the column %s is not an input and is left out.", table.place, listed(unused)
        )
    return groups


def names_to_keep(table: Table, columns: Sequence[int]) -> tuple[str, ...]:
    """The names by which to find these columns in later files, if they can be told apart."""
    names = tuple(table.header[column] for column in columns if table.header)
    distinct = all(names) and len(set(names)) == len(names)
    return names if distinct and not _are_positions(names) else ()


def _by_name(
    table: Table, header: Header, spec: TensorSpec, specs: Sequence[TensorSpec]
) -> list[int]:
    """The columns named as in calibration, or NAME, or NAME_0, NAME_1, ...; or none."""
    size = flat_size(spec)
    found = [header.find(name) for name in spec.columns]
    if not found or not all(found):
        if any(found):
            return []
        found = [header.find_input(spec.name)] if size in (1, None) else []
    if twice := [table.header[each[0]] for each in found if len(each) > 1]:
        raise DataError(f"{table.place} has the column {listed(twice)} twice.", "Keep one.")
    if found and all(found):
        return [column for (column,) in found]
    inputs = {each.name for each in specs}
    values = [i for i in header.find_values(spec.name) if table.header[i] not in inputs]
    distinct = len({numbered(table.header[column]) for column in values}) == len(values)
    return values if distinct and size in (None, len(values)) else []


def _require_unnamed(
    table: Table, header: Header, specs: Sequence[TensorSpec], named: Sequence[list[int]]
) -> None:
    """Refuse to read by order where the header shows that the columns are not the model's."""
    lacking = [spec for spec, found in zip(specs, named, strict=True) if not found]
    stored = [name for spec in lacking for name in spec.columns]
    absent = [name for name in stored if not header.find(name)]
    meaningful = any(
        (numbered(name) or ("",))[0] != plain(spec.name)
        for spec in lacking
        for name in spec.columns
    )
    titles = [name for name in table.header if name]
    if len(absent) < len(stored) or (meaningful and titles and not _are_positions(titles)):
        raise DataError(
            f"{table.place} lacks the column {listed(absent)}, which the model was calibrated "
            f"with. It has {listed(titles)}.",
            "Name the columns as in the calibration data. Without a header, they are read in "
            f"the order {listed([name for spec in specs for name in spec.columns])}.",
        )
    if len(specs) > 1 and (any(named) or any(header.find_input(spec.name) for spec in specs)):
        raise DataError(
            f"{table.place} lacks the input {listed([spec.name for spec in lacking])}. "
            f"It has the columns {listed(titles)}.",
            "Name each value's column after its input: NAME, or NAME_0, NAME_1, ...",
        )


def _in_order(table: Table, specs: Sequence[TensorSpec]) -> list[list[int]]:
    sizes = [flat_size(spec) for spec in specs]
    total = None if None in sizes else sum(size or 0 for size in sizes)
    columns = _without_extras(table, total, with_text=any(is_text(s.dtype) for s in specs))
    titles = [table.header[column] for column in columns if table.header]
    unfit = len(specs) > 1 and total != len(columns)
    if unfit or (total and len(titles) > total and not _are_positions(titles)):
        wanted = ", ".join(f"{spec.name} {show(spec.shape)}" for spec in specs)
        raise DataError(
            f"The {len(columns)} columns of {table.place}{f' ({listed(titles)})' * bool(titles)} "
            f"do not match the input{'s' * (len(specs) > 1)} {wanted}.",
            "Remove the columns that the model does not read, or call them 'id' or 'target'; "
            "or name each value's column after its input: NAME, or NAME_0, NAME_1, ...",
        )
    order = _numbers_from_zero(titles)
    if order not in (sorted(order), sorted(order, reverse=True)):
        _log.warning("%s: the columns are read in the order of their numbers.", table.place)
        columns = [column for _, column in sorted(zip(order, columns, strict=True))]
    elif len(titles) > 1 and (not order or order[0]):
        _log.warning(
            "%s: the model names no columns; reading %s in order.", table.place, listed(titles)
        )
    remaining = iter(columns)
    return [list(itertools.islice(remaining, n if len(specs) > 1 else None)) for n in sizes]


def _without_extras(table: Table, wanted: int | None, *, with_text: bool) -> list[int]:
    """Leave out the columns that are least likely to be inputs, for as long as too many remain."""
    every = range(len(table.columns))
    names = [plain(name) for name in table.header]
    filled = [i for i in every if (names and names[i]) or any(c != "" for c in table.columns[i])]
    empty = set(every) - set(filled)
    index = {i for i, name in enumerate(names) if INDEX.fullmatch(name)}
    columns = [i for i in every if i or i not in index or len(every) == 1]
    extras = [
        empty,
        index,
        {i for i, name in enumerate(names) if name == "id" or TARGET.fullmatch(name)},
    ]
    if wanted is not None and len(columns) > wanted:
        ends = (filled[0], filled[-1]) if names else ()
        extras += [
            set() if with_text else {i for i in every if _is_text(table, i)},
            {i for i in ends if ID.fullmatch(names[i])},
            {i for i in ends if LIKELY_TARGET.fullmatch(names[i])},
        ]
    for extra in extras:
        if len(columns) != wanted:
            columns = [i for i in columns if i not in extra] or columns
    return columns


def _is_text(table: Table, column: int) -> bool:
    cells = table.columns[column]
    present = [] if cells.dtype.kind in "biuf" else [c for c in cells if not numerals.is_missing(c)]
    return bool(present) and not any(map(numerals.is_number, present))


def _numbers_from_zero(titles: Sequence[str]) -> list[int]:
    """The numbers of names such as f2, f0, f1, which are positions; else nothing."""
    parts = [part for title in titles if (part := numbered(title))]
    numbers = [number for _, number in parts]
    counted = len({stem for stem, _ in parts}) == 1 and sorted(numbers) == [*range(len(titles))]
    return numbers if counted else []


def _are_positions(titles: Sequence[str]) -> bool:
    """Recognise 0, 1, 2, ..., which pandas gives to columns without names."""
    return list(titles) == [str(position) for position in range(len(titles))]
