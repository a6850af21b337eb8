"""Where samples come from: files, folders and arrays in memory."""

import logging
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import ArrayLike

from jst.data.batch import Batch, listed
from jst.data.formats import csv_files, excel_files, frames, json_files, numpy_files, tensor_files
from jst.data.formats.images import IMAGE_SUFFIXES, Images, read_image
from jst.data.formats.reading import reading
from jst.data.nested import as_array, to_array
from jst.data.shapes import flat_size
from jst.data.tables.table import Table, of_arrays, of_fields, of_records
from jst.errors import DataError
from jst.files import StrPath
from jst.tensors import Array, TensorSpec

_log = logging.getLogger(__name__)


class DataFrame(Protocol):
    """A table of pandas, Polars or Arrow."""

    @property
    def columns(self) -> Any:
        """Its columns, or their names."""


DataSource = (
    StrPath | Array | DataFrame | Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]]
)
"""A file or folder, an array for the only input, a table, arrays by name, or a list of those."""

Stored = Batch | Table
FileReader = Callable[[Path, Sequence[TensorSpec]], Iterable[Stored]]

READERS: Mapping[str, FileReader] = {
    ".npz": numpy_files.read_npz,
    ".npy": numpy_files.read_npy,
    ".json": json_files.read_json,
    ".jsonl": json_files.read_json,
    ".ndjson": json_files.read_json,
    ".csv": csv_files.read_csv,
    ".tsv": csv_files.read_csv,
    ".xlsx": excel_files.read_workbook,
    ".xlsm": excel_files.read_workbook,
    ".parquet": frames.read_parquet,
    ".pq": frames.read_parquet,
    ".pb": tensor_files.read_tensor,
    **dict.fromkeys(IMAGE_SUFFIXES, read_image),
}
_SUFFIXES = f"Give a file ending in {', '.join(READERS)}, or a folder of them."
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def readers_of(source: DataSource) -> Iterator[Callable[[Sequence[TensorSpec]], Iterable[Stored]]]:
    """A function for each file of `source`, which reads it for the inputs that it is given."""
    if not isinstance(source, str | os.PathLike):
        yield partial(_read_memory, source)
        return
    with reading(Path(source)):
        paths = _listing(Path(source))
    for path in paths:
        yield partial(_read_file, path, source if isinstance(source, Images) else None)


def _read_memory(source: object, specs: Sequence[TensorSpec]) -> Iterator[Stored]:
    if not isinstance(source, Sequence):
        yield _in_memory(source, "The data", specs)
        return
    if not source:
        raise DataError("The data has no samples.", "Give at least one.")
    are_records = all(isinstance(item, Mapping) for item in source)
    if are_records and (table := of_records("The data", source, specs)) is not None:
        yield table
        return
    for index, item in enumerate(source):
        yield _in_memory(item, f"Item {index} of the data", specs)


def _in_memory(item: Any, place: str, specs: Sequence[TensorSpec]) -> Stored:
    if hasattr(item, "iloc"):
        if item.ndim == 2 or (item.index.dtype.kind == "O" and _is_row(len(item), specs)):
            return frames.of_pandas(place, item)
    elif hasattr(item, "__arrow_c_stream__") and hasattr(item, "columns"):
        return frames.of_arrow(place, item, specs)
    if not isinstance(item, Mapping):
        array = as_array(item, place)
        if array.dtype.names:
            return of_fields(place, array)
        return Batch(place, [_typed(array, specs[0], place)])
    arrays = {name: as_array(item[name], f"{place}: {name!r}") for name in item}
    if (table := of_arrays(place, arrays, specs)) is not None:
        return table
    typed = {s.name: _typed(arrays[s.name], s, place) for s in specs if s.name in arrays}
    return Batch(place, arrays | typed)


def _is_row(length: int, specs: Sequence[TensorSpec]) -> bool:
    """Whether a Series with named entries is one sample, rather than a value for each sample."""
    return len(specs) > 1 or bool(specs[0].columns) or length >= (flat_size(specs[0]) or 1) > 1


def _typed(array: Array, spec: TensorSpec, place: str) -> Array:
    return to_array(array, spec, place) if array.dtype == object else array


def _read_file(path: Path, images: Images | None, specs: Sequence[TensorSpec]) -> Iterator[Stored]:
    reader = tensor_files.read_test_set if path.is_dir() else READERS.get(path.suffix.lower())
    if reader is None:
        raise DataError(f"{path} is not a kind of data file that jst reads.", _SUFFIXES)
    if images is not None:
        if reader is not read_image:
            raise DataError(f"{path} is not an image.", "Leave out the options for images.")
        reader = partial(read_image, options=images)
    with reading(path):
        yield from reader(path, specs)


def _listing(path: Path) -> list[Path]:
    """The files to read, or ONNX test sets, which are folders."""
    if not stat.S_ISDIR(path.stat().st_mode):
        return [path]
    if test_sets := tensor_files.test_sets(path):
        return test_sets
    visible = sorted(child for child in path.iterdir() if not _is_hidden(child.name))
    files = [file for file in visible if file.suffix.lower() in READERS and not file.is_dir()]
    if not files:
        raise DataError(f"The folder {path} has no data files.", _SUFFIXES)
    if others := sorted({child.name for child in visible} - {file.name for file in files}):
        _log.warning(
            "%s: %s is no data file that jst reads, and is left out.", path, listed(others)
        )
    return files


def _is_hidden(name: str) -> bool:
    """Excel keeps a lock file ~$NAME beside a workbook that is open."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES
