"""Marks for the tests that `make test-oldest` has no sound reference for."""

import onnx
import onnxruntime
import pytest

_RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
_ONNX = tuple(map(int, onnx.__version__.split(".")[:2]))


def wrong_in_old_onnx(fault):
    return pytest.mark.skipif(_ONNX < (1, 24), reason=f"an old onnx {fault}")


def wrong_in_old_runtimes(fault):
    return pytest.mark.skipif(_RUNTIME < (1, 32), reason=f"an old ONNX Runtime {fault}")
