"""An int64 file in a plain ONNX Runtime session, as other tools run it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime

import jst_ops
from jst.errors import ModelError
from jst.files import StrPath
from jst.int64.container import damaged
from jst.int64.evaluate import evaluate, take_input
from jst.int64.file import load_graph
from jst.tensors import Array, Ints, Sample

_FATAL_ONLY = 4


class Int64Session:
    """An int64 file, checked and loaded into ONNX Runtime."""

    def __init__(self, path: StrPath) -> None:
        self.graph = load_graph(path)
        self._path = os.fspath(path)
        options = jst_ops.session_options()
        options.log_severity_level = _FATAL_ONLY
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(
                self._path, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise damaged(path, f"ONNX Runtime refuses it: {error}") from error

    def run(self, sample: Sample) -> dict[str, Ints]:
        """The outputs by name. Raises OutOfRangeError, the same as `evaluate`."""
        feed = {port.spec.name: _fed(take_input(port, sample)) for port in self.graph.inputs}
        try:
            values = self._run_interruptibly(feed)
        except Exception as error:
            evaluate(self.graph, sample)
            raise self._failure(str(error)) from error
        outputs = list(zip(self.graph.outputs, values, strict=True))
        if any(port.tensor.shape != value.shape for port, value in outputs):
            raise self._failure("a kernel gave no result")
        return {port.spec.name: value for port, value in outputs}

    def _run_interruptibly(self, feed: dict[str, Array | onnxruntime.OrtValue]) -> list[Ints]:
        """Run off the main thread: KeyboardInterrupt inside a kernel would abort the process."""
        options = onnxruntime.RunOptions()
        with ThreadPoolExecutor(max_workers=1) as worker:
            try:
                return list(worker.submit(self._session.run, None, feed, options).result())
            finally:
                options.terminate = True

    def _failure(self, reason: str) -> ModelError:
        return ModelError(
            f"ONNX Runtime could not run {self._path}: {reason}.", "Check the free memory."
        )


def _fed(value: Array) -> Array | onnxruntime.OrtValue:
    """Types that numpy lacks, such as bfloat16, reach ONNX Runtime as their bits."""
    value = np.require(value, requirements=["C", "A"])
    if value.dtype.isbuiltin == 1:
        return value
    kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    bits = value.view(f"u{value.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, kind)
