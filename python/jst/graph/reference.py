"""Running a half-precision model as accelerators do, or where ONNX Runtime lacks kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from jst.errors import ModelError
from jst.graph.constants import array_of
from jst.graph.edit import Builder
from jst.graph.io import load_model, to_proto
from jst.graph.nodes import HALVES, all_values, is_op, subgraphs
from jst.graph.passes.base import NodePass, run_passes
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


class RoundAfterEachNode(NodePass):
    """Compute each fp16 or bf16 node in float32, and round its results to their own type.

    On a CPU, ONNX Runtime skips that rounding between fp16 nodes, which hides overflow, and it
    has few bf16 kernels. ONNX's reference evaluator accumulates sums in bf16, which loses them.
    Types come from `InferShapes`.
    """

    def rewrite(self, node: ir.Node) -> bool:
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        has_sequences = any(v.type and not isinstance(v.type, ir.TensorType) for v in values)
        if is_op(node, "Cast", "BitCast") or has_sequences or subgraphs(node):
            return False
        halves = [(i, v) for i, v in enumerate(node.inputs) if v is not None and v.dtype in HALVES]
        for index, value in halves:
            wide = Builder(node, ahead=True).op("Cast", value, to=int(ir.DataType.FLOAT))
            node.replace_input_with(index, wide)
        for value in node.outputs if halves else ():
            if value.dtype in HALVES:
                _round(node, value, value.dtype)
        return bool(halves)


def _round(node: ir.Node, value: ir.Value, dtype: ir.DataType) -> None:
    rounded = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(rounded, replace_graph_outputs=True)
    value.name, value.type, value.shape = f"{value.name}/float", None, None
    Builder(node).add(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[rounded]))
