"""Registers the kernels with onnxruntime-extensions.

An exception that leaves a Python kernel aborts the process. So a kernel that cannot give the
exact result logs why and returns an empty tensor, which later nodes pass on or refuse.
"""

import inspect
import logging
import os
from typing import Any

import numpy as np
import onnxruntime

from jst_ops.kernels import KERNELS, Kernel
from jst_ops.limbs import Array

_PROTOBUF = "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
_chosen = os.environ.get(_PROTOBUF)

from onnxruntime_extensions import PyOp, get_library_path, onnx_op  # noqa: E402

# That import chose the slow, pure-Python protobuf for every later child process.
os.environ.pop(_PROTOBUF, None)
os.environ.update({_PROTOBUF: _chosen} if _chosen else {})

NO_RESULT = (0,) * 7
"""The shape of the result of a kernel that failed."""

_ATTRIBUTE_TYPES = {str: PyOp.dt_string, int: PyOp.dt_int64, float: PyOp.dt_float}


def session_options() -> onnxruntime.SessionOptions:
    """Options that know the kernels, and whose idle threads leave the cores to BLAS."""
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(get_library_path())
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


class _Result:
    """An array that stays one when onnxruntime-extensions calls `flatten().tolist()` on it.

    The C++ side makes an array of that list again; the detour costs more than a convolution.
    """

    def __init__(self, array: Array) -> None:
        self.shape = array.shape
        self._flat = np.ascontiguousarray(array, np.int64).reshape(-1)

    def flatten(self) -> "_Result":
        return self

    def tolist(self) -> Array:
        return self._flat


def _register(op_type: str, kernel: Kernel) -> None:
    def guarded(*inputs: Array, **attributes: Any) -> _Result:
        try:
            if all(x.shape != NO_RESULT for x in inputs):
                return _Result(kernel.function(*inputs, **attributes))
        except BaseException as error:
            logging.getLogger(__name__).error("%s gives no result: %r", op_type, error)
        return _Result(np.empty(NO_RESULT))

    parameters = inspect.signature(kernel.function).parameters.values()
    attributes = {
        p.name: _ATTRIBUTE_TYPES[p.annotation] for p in parameters if p.kind is p.KEYWORD_ONLY
    }
    others = [PyOp.dt_int64] * (len(parameters) - len(attributes) - 1)
    inputs = [getattr(PyOp, f"dt_{kernel.reads}"), *others]
    onnx_op(op_type=op_type, inputs=inputs, outputs=[PyOp.dt_int64], attrs=attributes)(guarded)


for _op_type, _kernel in KERNELS.items():
    _register(_op_type, _kernel)
