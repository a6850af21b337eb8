"""The value of one node whose inputs are all constant."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import as_tensor, constant_of
from jst.graph.io import to_proto
from jst.graph.nodes import is_op, static_shape
from jst.graph.passes.base import LeftAlone
from jst.graph.runtime import Session
from jst.graph.traits import RESHAPES
from jst.tensors import Array


def _reshape(node: ir.Node, data: Array, *_: Array) -> Array:
    return data.reshape(static_shape(node.outputs[0]))


# What shape subgraphs and large weights mostly pass through, without the cost of a session.
IN_NUMPY: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "Transpose": lambda node, x: x.transpose(node.attributes.get_ints("perm")).copy(),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attributes.get_int("axis")),
    "Gather": lambda node, x, indices: np.take(x, indices, node.attributes.get_int("axis", 0)),
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
}


def evaluate(node: ir.Node, model: ir.Model) -> list[Array]:
    """A node's outputs as ONNX Runtime computes them; `LeftAlone` if it cannot."""
    arrays = [constant_of(value) for value in node.inputs]
    if is_op(node, *IN_NUMPY) and static_shape(node.outputs[0]) is not None:
        with np.errstate(all="ignore"):
            return [np.asarray(IN_NUMPY[node.op_type](node, *arrays))]
    return run_alone(node, model, arrays)


def run_alone(node: ir.Node, model: ir.Model, arrays: list[Array | None]) -> list[Array]:
    """Run a node by itself on the given inputs; `LeftAlone` if that fails."""
    if is_op(node, "Div", "Mod") and _traps(*arrays):
        raise LeftAlone("it divides an integer by zero, or overflows")
    alone = _model_of(node, arrays, model)
    try:
        session = Session(alone, threads=1)
    except ModelError as error:  # It has no kernel for many types, and none for the newest opset.
        return _run_reference(alone, error.message)
    try:
        results = session.run({}).values()
    except ModelError as error:
        raise LeftAlone(error.message) from error
    return [copy.copy(each) for each in results]  # An original keeps the session's arena alive.


def _model_of(node: ir.Node, arrays: list[Array | None], model: ir.Model) -> ir.Model:
    inputs = [
        None if array is None else ir.val(f"in{index}", const_value=as_tensor(array))
        for index, array in enumerate(arrays)
    ]
    outputs = [ir.Value(name=f"out{i}", type=value.type) for i, value in enumerate(node.outputs)]
    alone = ir.Node(
        node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs, name=node.name
    )
    weights = [value for value in inputs if value is not None]
    opsets = dict(model.opset_imports)
    graph = ir.Graph([], outputs, nodes=[alone], initializers=weights, opset_imports=opsets)
    return ir.Model(graph, ir_version=10)


def _run_reference(alone: ir.Model, reason: str) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    try:
        return list(map(np.asarray, ReferenceEvaluator(to_proto(alone)).run(None, {})))
    except Exception as error:  # Its operators raise whatever numpy does.
        raise LeftAlone(reason) from error


def _traps(dividend: Array | None, divisor: Array | None, *_: Array | None) -> bool:
    """Whether an integer division would end the process."""
    if dividend is None or divisor is None or divisor.dtype.kind not in "iu":
        return False
    overflows = (dividend == np.iinfo(dividend.dtype).min) & (divisor == -1)
    return bool((divisor == 0).any() or overflows.any())
