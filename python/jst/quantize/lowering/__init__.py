"""Lowering: each ONNX operator becomes a few real primitives. ONNX stops here."""

from jst.quantize.lowering import operators  # noqa: F401 (importing them fills the registry)
from jst.quantize.lowering.driver import Problem, find_problems, lower
from jst.quantize.lowering.registry import supported_operators

__all__ = ["Problem", "find_problems", "lower", "supported_operators"]
