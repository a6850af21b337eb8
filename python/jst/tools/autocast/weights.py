"""Rounding constants to another float type."""

import logging

import numpy as np
import onnx_ir as ir

from jst.graph.constants import array_of
from jst.tensors import Array
from jst.tools.autocast.options import FP16_MAX

_log = logging.getLogger(__name__)

_FP16_TINY = 2.0**-24
_CHUNK_ELEMENTS = 1 << 20


class WeightRounder:
    """Converts tensors. For fp16 it keeps values finite and nonzero, and warns once of each."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._warned: set[str] = set()

    def convert(
        self, tensor: ir.TensorProtocol, dtype: ir.DataType, name: str
    ) -> ir.TensorProtocol:
        """`tensor` in `dtype`; `name` is for the warnings."""
        source = array_of(tensor).reshape(-1)
        result = np.empty(source.shape, dtype.numpy())
        for start in range(0, source.size, _CHUNK_ELEMENTS):
            chunk = source[start : start + _CHUNK_ELEMENTS].astype(np.float32)
            if dtype == ir.DataType.FLOAT16:
                self._fit_fp16(chunk, name)
            result[start : start + _CHUNK_ELEMENTS] = chunk
        return ir.Tensor(result.reshape(tensor.shape.numpy()), dtype)

    def _fit_fp16(self, values: Array, name: str) -> None:
        size = np.abs(values)
        for outside, bound, warning in (
            (
                (size > FP16_MAX) & (size < np.inf),
                FP16_MAX,
                "too large for fp16; they are clamped to",
            ),
            ((size < _FP16_TINY) & (size > 0), _FP16_TINY, "too small for fp16; they become"),
        ):
            if not outside.any():
                continue
            values[outside] = np.copysign(bound, values[outside])
            if not self._quiet and warning not in self._warned:
                self._warned.add(warning)
                _log.warning("Weights, first in '%s', are %s ±%.5g.", name, warning, bound)
