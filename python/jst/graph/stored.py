"""Checks of tensors as a file stores them: inline, external or sparse."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from jst.errors import ModelError
from jst.graph import limits

EXTERNAL_FROM_BYTES = 1024
_COPY_IT = "Copy the data file itself into the model's folder."


def check_tensor(tensor: onnx.TensorProto, folder: Path | None, *, inline: bool) -> None:
    """Refuse a tensor whose data is not what it declares; read it in if small, or `inline`."""
    limits.RANK.check(len(tensor.dims), f"Tensor '{tensor.name}' has")
    dtype, size = ir.DataType(tensor.data_type), math.prod(tensor.dims)
    if dtype == ir.DataType.UNDEFINED or any(dim < 0 for dim in tensor.dims):
        raise ValueError(f"tensor '{tensor.name}' has no valid type and shape")
    if size == 0:
        limits.ELEMENTS.check(math.prod(filter(None, tensor.dims)), f"'{tensor.name}' spans")
    needed = size if dtype == ir.DataType.STRING else (size * dtype.bitwidth + 7) // 8
    if dtype == ir.DataType.STRING:
        found = len(tensor.string_data)
    elif tensor.data_location == onnx.TensorProto.EXTERNAL:
        found = _check_external(tensor, folder, needed, inline or needed < EXTERNAL_FROM_BYTES)
    elif tensor.HasField("raw_data"):
        found = len(tensor.raw_data)
    elif getattr(tensor, onnx.helper.tensor_dtype_to_field(dtype)):
        found = len(ir.serde.TensorProtoTensor(tensor).tobytes())
    else:
        found = 0
    if found != needed:
        raise ValueError(
            f"tensor '{tensor.name}' of shape {list(tensor.dims)} needs {needed:,} bytes "
            f"and has {found:,}"
        )


def _check_external(tensor: onnx.TensorProto, folder: Path | None, needed: int, read: bool) -> int:
    """The number of bytes that an external tensor has."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _data_file(tensor.name, entries.get("location", ""), folder)
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or needed
    found = max(0, min(length, path.stat().st_size - offset)) if offset >= 0 else 0
    with path.open("rb") as file:
        if read and found == needed:
            file.seek(offset)
            tensor.raw_data = file.read(needed)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return found if length == needed else length


def _data_file(name: str, location: str, folder: Path | None) -> Path:
    subject = f"The data of tensor '{name}' is in '{location}'"
    if folder is None:
        raise ModelError(f"{subject}, which was not loaded.", "Pass the model's path instead.")
    path = folder / location
    escapes = Path(location).is_absolute() or ".." in Path(location).parts
    if escapes or not path.resolve().is_relative_to(folder.resolve()):
        raise ModelError(f"{subject}, which leads outside the model's folder.", _COPY_IT)
    if not path.is_file():
        raise ModelError(f"{subject}, which is not a file in {folder}.", _COPY_IT)
    if path.stat().st_nlink > 1:
        raise ModelError(
            f"{subject}, a hard link that may lead outside the model's folder.", _COPY_IT
        )
    return path


def dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """The dense form of a sparse tensor, whose indices are flat or coordinates."""
    name, shape = sparse.values.name, tuple(sparse.dims)
    values = numpy_helper.to_array(sparse.values)
    result = np.zeros(shape, values.dtype)
    if values.size:
        indices = numpy_helper.to_array(sparse.indices)
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        if flat.shape != values.shape or flat.min() < 0 or flat.max() >= result.size:
            raise ValueError(f"sparse tensor '{name}' has indices that do not fit it")
        result.reshape(-1)[flat] = values
    return numpy_helper.from_array(result, name)
