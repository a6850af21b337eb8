"""Where samples come from: files, folders and arrays in memory."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike

from jst.data.batch import Batch
from jst.data.formats import csv_files, json_files, numpy_files, tensor_files
from jst.data.formats.images import Images, read_image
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
    ".jsonl": json_files.read_json,
    ".ndjson": json_files.read_json,
    ".csv": csv_files.read_csv,
    ".tsv": csv_files.read_csv,
    ".pb": tensor_files.read_tensor,
    ".png": read_image,
    ".jpg": read_image,
    ".jpeg": read_image,
}
_SUFFIXES = f"Give a file ending in {', '.join(READERS)}, or a folder of them."


def batches_of(source: DataSource, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    """Yield the stored batches of `source`, at least one."""
    if isinstance(source, str | os.PathLike):
        yield from _read_path(source, specs)
    elif not isinstance(source, Sequence):
        yield _in_memory(source, "The data")
    elif not source:
        raise DataError("The data has no samples.", "Give at least one.")
    else:
        for index, item in enumerate(source):
            yield _in_memory(item, f"Item {index} of the data")


def _in_memory(item: object, place: str) -> Batch:
    if isinstance(item, Mapping):
        return Batch(place, {name: as_array(item[name], f"{place}: {name!r}") for name in item})
    return Batch(place, [as_array(item, place)])


def _read_path(source: StrPath, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    with reading(Path(source)):
        paths = _listing(Path(source))
    for path in paths:
        reader = tensor_files.read_test_set if path.is_dir() else READERS.get(path.suffix.lower())
        if reader is None:
            raise DataError(f"{path} is not a kind of data file that jst reads.", _SUFFIXES)
        if isinstance(source, Images):
            if reader is not read_image:
                raise DataError(f"{path} is not an image.", "Leave out the options for images.")
            reader = partial(read_image, options=source)
        with reading(path):
            yield from reader(path, specs)


def _listing(path: Path) -> list[Path]:
    """The files to read, or ONNX test sets, which are folders."""
    if not stat.S_ISDIR(path.stat().st_mode):
        return [path]
    visible = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    files = [file for file in visible if file.suffix.lower() in READERS and not file.is_dir()]
    if found := tensor_files.test_sets(path) or files:
        return found
    raise DataError(f"The folder {path} has no data files.", _SUFFIXES)
