"""NumPy's .npy and .npz files and ONNX's .pb, with sizes checked first and nothing unpickled."""

import math
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from jst.data.reading import TableFile, check_size, checked_size, open_archive, reading
from jst.data.records import Stored, of_array, of_arrays
from jst.data.shapes import Batch
from jst.errors import DataError
from jst.tensors import Array, Specs

_INPUT, _TEST_SET = r"input_(\d+)\.pb", r"test_data_set_(\d+)"


def read_npy(path: Path, specs: Specs, options: TableFile) -> Iterator[Stored]:
    """Read the array of a model's only input, or a structured array of columns."""
    yield of_array(str(path), load_npy(path))


def read_npz(path: Path, specs: Specs, options: TableFile) -> Iterator[Stored]:
    """Read one array per input name, or one per column."""
    arrays = load_npz(path)
    for spec in (spec for spec in specs if spec.dtype.kind == "V" and spec.name in arrays):
        if arrays[spec.name].dtype == f"V{spec.dtype.itemsize}":  # NumPy's bfloat16 is raw bytes.
            arrays[spec.name] = arrays[spec.name].view(spec.dtype)
    yield of_arrays(str(path), arrays, specs)


def load_npy(path: Path) -> Array:
    """Load one array."""
    size = checked_size(path)
    with path.open("rb") as stream:
        return _read_array(stream, size, str(path))


def load_npz(path: Path) -> dict[str, Array]:
    """Load every array of an archive."""
    arrays: dict[str, Array] = {}
    with open_archive(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name in arrays:
                raise DataError(f"{path} has two arrays named {name!r}.", "Keep one.")
            with archive.open(member) as stream:
                arrays[name] = _read_array(stream, member.file_size, f"{path}: {name!r}")
    return arrays


def save_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Save arrays under any names; `numpy.savez` reserves some."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)


def _read_array(stream: IO[bytes], size: int, place: str) -> Array:
    first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        remedy = "Save a plain array of numbers, or text as array.astype(str)."
        raise DataError(f"{place} holds pickled Python objects, which jst never loads.", remedy)
    declared, stored = math.prod(shape) * dtype.itemsize, size - stream.tell()
    if declared != stored:
        message = f"{place} declares {declared:,} bytes of values but holds {stored:,}."
        raise DataError(message, "It is cut short, damaged or appended to; save it again.")
    _check_hollow(place, shape, stored)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _check_hollow(place: str, shape: Sequence[int], stored: int) -> None:
    """An array such as [10**12, 0] takes no bytes, yet each of its samples would take time."""
    check_size(
        f"{place}, with a byte for each entry,", math.prod(filter(None, shape)), 2**20 + stored
    )


def test_sets(folder: Path) -> list[Path]:
    """`folder` if it has input_N.pb files, else its test_data_set_N folders in order."""
    if _numbered(folder, _INPUT):
        return [folder]
    return [path for path in _numbered(folder, _TEST_SET) if path.is_dir()]


def read_tensors(path: Path, specs: Specs, options: TableFile) -> Iterator[Stored]:
    """Read a tensor, or a folder's input_N.pb: by their names if any is an input's, or in order."""
    tensors = [
        _load_tensor(each) for each in (_numbered(path, _INPUT) if path.is_dir() else [path])
    ]
    named = dict(tensors)
    by_name = len(named) == len(tensors) and any(spec.name in named for spec in specs)
    yield Batch(str(path), named if by_name else [array for _, array in tensors])


def _numbered(folder: Path, pattern: str) -> list[Path]:
    matches = ((re.fullmatch(pattern, path.name.lower()), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(found[1]), path) for found, path in matches if found)]


def _load_tensor(path: Path) -> tuple[str, Array]:
    import onnx

    with reading(path):
        checked_size(path)
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise DataError(f"{path} keeps its values in another file.", "Save them inside it.")
        array = onnx.numpy_helper.to_array(tensor)
        _check_hollow(str(path), array.shape, array.nbytes)
        return tensor.name, array
