"""Running a bfloat16 model for which ONNX Runtime lacks kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from jst.errors import ModelError
from jst.graph.constants import array_of
from jst.graph.io import load_model, to_proto
from jst.graph.nodes import all_values
from jst.graph.passes.base import run_passes
from jst.graph.passes.rounding import RoundAfterEachNode
from jst.graph.passes.shapes import InferShapes
from jst.graph.runtime import Session
from jst.tensors import Array, Sample


def open_session(model: ir.Model, providers: Sequence[str]) -> "Session | ReferenceSession":
    """Load a model in ONNX Runtime.

    If bf16 kernels are missing, those nodes compute in float32 and round. If ONNX Runtime
    still cannot load it, the reference evaluator runs it that way.
    """
    try:
        return Session(model, providers=providers)
    except ModelError:
        values = (value for graph in model.graphs() for value in all_values(graph))
        if not any(value.dtype == ir.DataType.BFLOAT16 for value in values):
            raise
    model = run_passes(load_model(model), [InferShapes(), RoundAfterEachNode()])
    try:
        return Session(model, providers=providers)
    except ModelError:
        return ReferenceSession(model)


class ReferenceSession:
    """A model in ONNX's reference evaluator; weights are fed to it, so any size loads."""

    def __init__(self, model: ir.Model) -> None:
        model = load_model(model)
        self._weights = {}
        for name, value in list(model.graph.initializers.items()):
            assert value.const_value is not None
            self._weights[name] = array_of(value.const_value)
            del model.graph.initializers[name]
        self._names = [value.name or "" for value in model.graph.outputs]
        try:
            self._evaluator = ReferenceEvaluator(to_proto(model))
        except Exception as error:
            raise ModelError(
                f"ONNX's reference evaluator cannot load the model: {error}"
            ) from error

    def run(self, sample: Sample) -> dict[str, Array]:
        """The outputs for one sample, by name."""
        try:
            with np.errstate(all="ignore"):
                results: Any = self._evaluator.run(None, {**self._weights, **sample})
        except Exception as error:
            raise ModelError(f"ONNX's reference evaluator cannot run the model: {error}") from error
        return dict(zip(self._names, results, strict=True))
