"""Marks for the tests that `make test-oldest` has no sound reference for."""

import onnxruntime
import pytest

_RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2]))


def wrong_in_old_runtimes(fault):
    return pytest.mark.skipif(_RUNTIME < (1, 32), reason=f"an old ONNX Runtime {fault}")
