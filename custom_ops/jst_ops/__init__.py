"""The Int64 kernels for ONNX Runtime."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

DOMAIN = "ai.onnx.contrib"


def session_options() -> "SessionOptions":
    """Fresh options with which a plain `onnxruntime.InferenceSession` runs an int64 model."""
    from jst_ops import binding

    return binding.session_options()
