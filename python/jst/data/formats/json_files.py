"""Samples in JSON and JSON Lines."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jst.data import numerals
from jst.data.batch import Batch, listed
from jst.data.fixed import fixed_beside
from jst.data.formats.reading import read_text
from jst.data.nested import to_array
from jst.data.tables.names import count_known
from jst.data.tables.table import Table, objects, of_arrays, of_records
from jst.errors import DataError
from jst.tensors import TensorSpec

_log = logging.getLogger(__name__)

_NOT_BLANK = re.compile(r"\S")


def read_json(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch | Table]:
    """Read objects, lists of objects or bare lists of values, one after another."""
    documents = _documents(path)
    items: list[Any] = []
    for document in documents:
        of_objects = isinstance(document, list) and document and isinstance(document[0], dict)
        items += document if of_objects else [document]
    if (table := _table(str(path), items, specs)) is not None:
        yield table
        return
    ignored: dict[str, None] = {}
    for index, item in enumerate(items):
        place = f"{path}, item {index}" if len(items) > 1 else str(path)
        if isinstance(item, dict) and all(spec.name in item for spec in specs):
            arrays = {spec.name: to_array(item.pop(spec.name), spec, place) for spec in specs}
            for name in fixed_beside(specs).keys() & item.keys():
                arrays[name] = np.array(item.pop(name), object)
            ignored |= dict.fromkeys(item)
            yield Batch(place, arrays, flat=True)
        else:
            yield _unnamed(item, specs, place)
    if ignored:
        _log.warning("%s: the key %s is not an input and is left out.", path, listed([*ignored]))


def load_json(path: Path) -> Any:
    """Parse a file of one JSON value, in which no object repeats a key."""
    first, *others = _documents(path)
    if others:
        raise ValueError("it has more than one JSON value")
    return first


def _documents(path: Path) -> list[Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise DataError(f"{path} has the key {key!r} twice in one object.", "Keep one.")
        return dict(pairs)

    text = read_text(path)
    decoder = json.JSONDecoder(object_pairs_hook=unique, parse_float=numerals.real)
    documents, end = [], 0
    while start := _NOT_BLANK.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            found = repr(text[error.pos : error.pos + 20]) if text[error.pos :] else "the end"
            raise DataError(
                f"{path}, line {error.lineno}, column {error.colno}: {error.msg}, found {found}.",
                "JSON has double quotes, decimal points, no comments and no trailing commas.",
            ) from error
        documents.append(document)
    if not documents:
        raise DataError(f"{path} is empty.", "Save it again.")
    return documents


def _unnamed(item: Any, specs: Sequence[TensorSpec], place: str) -> Batch:
    """`input_data`, `input` or a bare list; other keys are left for the check of names."""
    if not isinstance(item, dict):
        parts = [item]
    elif any(spec.name in item for spec in specs) or ("input" in item) == ("input_data" in item):
        return Batch(place, {key: np.empty(0) for key in item})
    elif isinstance(parts := item.get("input_data", [item.get("input")]), list):
        is_flat = len(specs) == 1 and not any(isinstance(part, list) for part in parts)
        parts = [parts] if is_flat else parts
    else:
        parts = [parts]
    if len(parts) != len(specs):
        return Batch(place, [np.empty(0)] * len(parts))
    arrays = [to_array(part, spec, place) for part, spec in zip(parts, specs, strict=True)]
    return Batch(place, arrays, flat=True)


def _table(place: str, items: list[Any], specs: Sequence[TensorSpec]) -> Table | None:
    """The table in records, or in an object of columns; pandas' forms are among them."""
    if not all(isinstance(item, dict) and not {"input", "input_data"} & {*item} for item in items):
        return None
    if len(items) > 1:
        return of_records(place, items, specs)
    (item,) = items
    if isinstance(rows := item.get("data"), list) and all(spec.name != "data" for spec in specs):
        if rows and all(isinstance(row, dict) for row in rows):
            return of_records(place, rows, specs)
        if isinstance(names := item.get("columns"), list):
            cells = [objects(column) for column in zip(*rows, strict=True)]
            return Table(place, [str(n) for n, _ in zip(names, cells, strict=True)], cells)
    if item and all(isinstance(column, dict) for column in item.values()):
        return _keyed_twice(place, item, specs)
    if all(isinstance(column, list) for column in item.values()):
        if any(isinstance(cell, list) for column in item.values() for cell in column[:1]):
            return None
        return of_arrays(place, {name: objects(column) for name, column in item.items()}, specs)
    if any(isinstance(value, list) for value in item.values()):
        return None
    return of_records(place, items, specs)


def _keyed_twice(place: str, item: dict[str, Any], specs: Sequence[TensorSpec]) -> Table | None:
    """{column: {row: value}}, as pandas writes by default, or {row: {column: value}}."""
    inner = list(dict.fromkeys(key for each in item.values() for key in each))
    known = count_known(inner, specs) - count_known(list(item), specs)
    if known > 0 or (all(map(str.isdecimal, item)) and not all(map(str.isdecimal, inner))):
        return of_records(place, list(item.values()), specs)
    rows = [{name: column.get(key) for name, column in item.items()} for key in inner]
    return of_records(place, rows, specs)
