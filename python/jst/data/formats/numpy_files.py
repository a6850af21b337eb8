"""NumPy's .npy and .npz files, with sizes checked first and nothing unpickled."""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from jst.data import limits
from jst.data.batch import Batch
from jst.data.formats.reading import checked_size, open_archive
from jst.data.tables.table import Table, of_arrays, of_fields
from jst.errors import DataError
from jst.tensors import Array, TensorSpec


def read_npy(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch | Table]:
    """Read the array of a model's only input, or a structured array of columns."""
    array = load_npy(path)
    yield of_fields(str(path), array) if array.dtype.names else Batch(str(path), [array])


def read_npz(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch | Table]:
    """Read one array per input name, or one per column."""
    arrays = load_npz(path)
    for spec in specs:
        # NumPy stores bfloat16 and its kin as raw bytes.
        stored = arrays.get(spec.name)
        if stored is not None and stored.dtype == np.dtype(f"V{spec.dtype.itemsize}"):
            arrays[spec.name] = stored.view(spec.dtype) if spec.dtype.kind == "V" else stored
    table = of_arrays(str(path), arrays, specs)
    yield Batch(str(path), arrays) if table is None else table


def load_npy(path: Path) -> Array:
    """Load one array."""
    size = checked_size(path, limits.MAX_ARRAY_BYTES)
    with path.open("rb") as stream:
        return _read_array(stream, size, str(path))


def load_npz(path: Path) -> dict[str, Array]:
    """Load every array of an archive."""
    arrays: dict[str, Array] = {}
    with open_archive(path, limits.MAX_ARRAY_BYTES) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name in arrays:
                raise DataError(f"{path} has two arrays named {name!r}.", "Keep one.")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("NumPy does not use this compression method")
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
        raise DataError(
            f"{place} holds pickled Python objects, which jst never loads.",
            "Save a plain array of numbers, or text as array.astype(str).",
        )
    declared, stored = math.prod(shape) * dtype.itemsize, size - stream.tell()
    if declared != stored:
        raise DataError(
            f"{place} declares {declared:,} bytes of values but holds {stored:,}.",
            "It is cut short, damaged or appended to; save it again.",
        )
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
