"""ONNX tensors in .pb files, and the test_data_set_N folders that ship with models."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jst.data import limits
from jst.data.batch import Batch
from jst.data.formats.reading import checked_size, reading
from jst.errors import DataError
from jst.tensors import Array, TensorSpec

_INPUT = re.compile(r"input_(\d+)\.pb", re.IGNORECASE)
_TEST_SET = re.compile(r"test_data_set_(\d+)", re.IGNORECASE)


def test_sets(folder: Path) -> list[Path]:
    """`folder` if it has input_N.pb files, else its test_data_set_N folders in order."""
    if _numbered(folder, _INPUT):
        return [folder]
    return [path for path in _numbered(folder, _TEST_SET) if path.is_dir()]


def read_tensor(path: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    """Read the tensor of a model's only input."""
    yield Batch(str(path), [_load(path)[1]])


def read_test_set(folder: Path, specs: Sequence[TensorSpec]) -> Iterator[Batch]:
    """Read input_0.pb, input_1.pb, ... by the tensors' names if any is an input's, or in order."""
    tensors = [_load(path) for path in _numbered(folder, _INPUT)]
    named = dict(tensors)
    if len(named) == len(tensors) and any(spec.name in named for spec in specs):
        yield Batch(str(folder), named)
    else:
        yield Batch(str(folder), [array for _, array in tensors])


def _numbered(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    matches = ((pattern.fullmatch(path.name), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(found[1]), path) for found, path in matches if found)]


def _load(path: Path) -> tuple[str, Array]:
    import onnx

    with reading(path):
        checked_size(path, limits.MAX_ARRAY_BYTES)
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise DataError(f"{path} keeps its values in another file.", "Save them inside it.")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
