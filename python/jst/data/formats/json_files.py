"""Samples in JSON and JSON Lines."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jst.data.batch import Batch, listed
from jst.data.formats import numerals
from jst.data.formats.reading import as_array, read_text
from jst.data.values import is_text
from jst.errors import DataError
from jst.tensors import Array, TensorSpec

_log = logging.getLogger(__name__)

_NOT_BLANK = re.compile(r"\S")


def read_json(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    """Read objects, lists of objects or bare lists of values, one after another."""
    documents = _documents(path)
    items: list[Any] = []
    for document in documents:
        of_objects = isinstance(document, list) and document and isinstance(document[0], dict)
        items += document if of_objects else [document]
    ignored: dict[str, None] = {}
    for index, item in enumerate(items):
        place = f"{path}, item {index}" if len(items) > 1 else str(path)
        if isinstance(item, dict) and all(spec.name in item for spec in specs):
            arrays = {spec.name: _array(item.pop(spec.name), spec, place) for spec in specs}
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

    text, decoder = read_text(path), json.JSONDecoder(object_pairs_hook=unique)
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
    arrays = [_array(part, spec, place) for part, spec in zip(parts, specs, strict=True)]
    return Batch(place, arrays, flat=True)


def _array(nested: Any, spec: TensorSpec, place: str) -> Array:
    """Make an array in which numbers may have been quoted."""
    place = f"{place}: input {spec.name!r}"
    array = as_array(nested, place)
    if not is_text(array.dtype) or is_text(spec.dtype):
        return array
    cells = [item if isinstance(item, str) else json.dumps(item) for item in array.ravel().tolist()]
    values = numerals.parse_all(
        dict.fromkeys(cells),
        lambda text: f"{place}, value {cells.index(text)}",
        point_is_usual=True,
    )
    return np.array([values[text] for text in cells]).reshape(array.shape)
