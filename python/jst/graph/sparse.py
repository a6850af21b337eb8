"""Sparse constants made dense, before `onnx_ir`, which has none, reads the model."""

import math

import numpy as np
import onnx
from onnx import numpy_helper

from jst.errors import ModelError
from jst.graph import limits


def dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """The dense form of a sparse tensor, whose indices are flat or coordinates."""
    name, shape = sparse.values.name, tuple(sparse.dims)
    limits.ELEMENTS.check(math.prod(shape), f"Sparse tensor '{name}' has")
    values = numpy_helper.to_array(sparse.values)
    result = np.zeros(shape, values.dtype)
    if values.size:
        indices = numpy_helper.to_array(sparse.indices)
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        if flat.shape != values.shape or flat.min() < 0 or flat.max() >= result.size:
            raise ModelError(f"Sparse tensor '{name}' has bad indices.", "Export the model again.")
        result.reshape(-1)[flat] = values
    return numpy_helper.from_array(result, name)
