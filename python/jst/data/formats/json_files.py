"""Samples in JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jst.data.batch import Batch
from jst.data.formats.reading import as_array, read_text
from jst.errors import DataError
from jst.tensors import TensorSpec


def read_json(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    """Read an object or a list of objects."""
    document = load_json(path)
    if isinstance(document, list) and document and isinstance(document[0], dict):
        for index, item in enumerate(document):
            yield _batch(item, specs, f"{path}, item {index}")
    else:
        yield _batch(document, specs, str(path))


def load_json(path: Path) -> Any:
    """Parse a JSON file in which no object repeats a key."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise DataError(f"{path} has the key {key!r} twice in one object.", "Keep one.")
        return dict(pairs)

    return json.loads(read_text(path), object_pairs_hook=unique)


def _batch(item: Any, specs: Sequence[TensorSpec], place: str) -> Batch:
    if not isinstance(item, dict):
        return Batch(place, [as_array(item, place)], flat=True)
    if not any(spec.name in item for spec in specs):
        if isinstance(item.get("input_data"), list):
            return Batch(place, [as_array(part, place) for part in item["input_data"]], flat=True)
        if "input" in item:
            return Batch(place, [as_array(item["input"], place)], flat=True)
    return Batch(place, {key: as_array(item[key], f"{place}: {key!r}") for key in item}, flat=True)
