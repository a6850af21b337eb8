"""How often a Loop runs, found by running only the nodes that decide its condition."""

import numpy as np
import onnx_ir as ir

from jst.graph import limits
from jst.graph.constants import constant_of
from jst.graph.evaluate import run_alone
from jst.graph.nodes import describe, input_at, is_op, is_random, static_shape, subgraphs
from jst.graph.passes.base import LeftAlone
from jst.tensors import Array

_VARIES = "the number of its steps depends on the input"


def trip_count(loop: ir.Node, model: ir.Model) -> int:
    """The number of steps; `LeftAlone` if the model's input has a say in it."""
    body = loop.attributes["body"].as_graph()
    most = None if input_at(loop, 0) is None else _known(loop.inputs[0]).item()
    updates = dict(zip(body.inputs[1:], body.outputs, strict=False))
    starts = dict(zip(body.inputs[1:], loop.inputs[1:], strict=False))
    needed = _deciders(body, updates)
    nodes = [node for node in body if needed.intersection(node.outputs)]
    counter, flag = body.inputs[:2]
    state = {v: _known(starts[v]) for v in updates if v in needed and v is not flag}
    state[flag] = np.array(True) if starts.get(flag) is None else _known(starts[flag])
    step = 0
    while state[flag].item() and (most is None or step < most):
        if step == limits.STEPS.most:
            limits.STEPS.check(step + 1, f"Unrolling {describe(loop)} would take at least")
        values = {**state, counter: np.full(static_shape(counter) or (), step, np.int64)}
        for node in nodes:
            values.update(zip(node.outputs, _compute(node, values, model), strict=True))
        state = {value: _known(updates[value], values) for value in state}
        step += 1
    return step


def _compute(node: ir.Node, values: dict[ir.Value, Array], model: ir.Model) -> list[Array]:
    if is_op(node, "Identity"):
        return [_known(node.inputs[0], values)]
    return run_alone(node, model, [None if v is None else _known(v, values) for v in node.inputs])


def _known(value: ir.Value | None, computed: dict[ir.Value, Array] | None = None) -> Array:
    array = computed[value] if computed and value in computed else constant_of(value)
    if array is None:
        raise LeftAlone(_VARIES)
    return array


def _deciders(body: ir.Graph, updates: dict[ir.Value, ir.Value]) -> set[ir.Value]:
    """The values that the condition depends on, in this step or through earlier ones."""
    needed: set[ir.Value] = set()
    pending = [body.outputs[0]]
    while pending:
        value = pending.pop()
        if value in needed or value.graph is not body:
            continue
        needed.add(value)
        node = value.producer()
        if value in updates:
            pending.append(updates[value])
        elif node is not None:
            if is_random(node) or subgraphs(node):
                raise LeftAlone(_VARIES)
            pending += (source for source in node.inputs if source is not None)
    return needed
