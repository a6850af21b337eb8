"""Where samples come from: files, folders and arrays in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from jst.data.batch import Batch
from jst.data.formats import json_files, numpy_files
from jst.data.formats.reading import as_array, reading
from jst.errors import DataError
from jst.files import StrPath
from jst.tensors import Array, TensorSpec

DataSource = StrPath | Array | Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]]
"""A file or folder, an array for the only input, arrays by input name, or a list of those."""

Reader = Callable[[Path, Sequence[TensorSpec]], Iterable[Batch]]

READERS: Mapping[str, Reader] = {
    ".npz": numpy_files.read_npz,
    ".npy": numpy_files.read_npy,
    ".json": json_files.read_json,
}


def batches_of(source: DataSource, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    """Yield the stored batches of `source`, at least one."""
    if isinstance(source, str | os.PathLike):
        yield from _read_path(Path(source), specs)
    elif not isinstance(source, Sequence):
        yield _in_memory(source, "The data")
    elif not source:
        raise DataError("The data has no samples.", "Give at least one.")
    else:
        for index, item in enumerate(source):
            yield _in_memory(item, f"Item {index} of the data")


def _in_memory(item: Mapping[str, ArrayLike] | ArrayLike, place: str) -> Batch:
    if isinstance(item, Mapping):
        return Batch(place, {name: as_array(item[name], f"{place}: {name!r}") for name in item})
    return Batch(place, [as_array(item, place)])


def _read_path(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    remedy = f"Give a file ending in {', '.join(READERS)}, or a folder of them."
    with reading(path):
        path.stat()
        files = sorted(filter(_is_data, path.iterdir())) if path.is_dir() else [path]
    if not files:
        raise DataError(f"The folder {path} has no data files.", remedy)
    for file in files:
        if file.suffix.lower() not in READERS:
            raise DataError(f"{file} is not a kind of data file that jst reads.", remedy)
        with reading(file):
            yield from READERS[file.suffix.lower()](file, specs)


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in READERS and not path.name.startswith(".")
