"""LSTM, GRU and RNN, unrolled into matrix products and elementwise operators.

The input's share of the gates is one product for all steps. States are [batch, hidden], and a
state of None is zero, which saves the first step its products.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from jst.graph import limits
from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import describe, input_at, is_op, required_input, static_shape, use_count
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.recurrent_cells import CELLS, Direction, Layer, State, read_activations

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class UnrollRecurrent(NodePass):
    """Unroll each recurrent node whose input has a static shape, at opset 13 or later.

    The weights are sliced and transposed by nodes: `FoldConstants` makes initializers of them,
    and gives the new values their shapes. The original weights are never changed.
    """

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, *CELLS):
            return False
        reversals = _DIRECTIONS[node.attributes.get_string("direction", "forward")]
        activations = read_activations(node, len(reversals))
        layer = self._layer(node)
        b, x = layer.builder, required_input(node, 0)
        if layer.batch_first:
            x = b.op("Transpose", x, perm=[1, 0, 2])
        rows = b.op("Reshape", x, [layer.steps * layer.batch, -1])
        runs = [
            _run(Direction(layer, index, activations[index]), rows, reverse)
            for index, reverse in enumerate(reversals)
        ]
        results = zip(*runs, strict=True)
        b.replace(*(_join(layer, *pair) for pair in zip(node.outputs, results, strict=False)))
        return True

    def _layer(self, node: ir.Node) -> Layer:
        x = required_input(node, 0)
        shape, recurrence = static_shape(x), static_shape(input_at(node, 2))
        if self.model.opset_imports[""] < 13:
            raise LeftAlone("unrolling it needs opset 13 or later")
        if shape is None or recurrence is None or x.dtype is None or 0 in shape:
            raise LeftAlone(
                "the shape of its input is empty or not static, so it cannot be unrolled"
            )
        batch_first = bool(node.attributes.get_int("layout", 0))
        steps, batch = (shape[1], shape[0]) if batch_first else shape[:2]
        limits.STEPS.check(steps, f"Unrolling {describe(node)} would take")
        return Layer(Builder(node), x.dtype, steps, batch, recurrence[2], batch_first)


def _run(d: Direction, rows: ir.Value, reverse: bool) -> list[Sequence[ir.Value | None]]:
    """One direction's part of each output: the hidden state of every step, then the last states."""
    layer, b = d.layer, d.layer.builder
    cell = CELLS[b.node.op_type](d)
    projected = d.add(d.matmul(rows, d.matrix(1)), cell.input_bias)
    state: State = tuple(d.initial_state(5 + index) for index in range(cell.states))
    history: list[ir.Value | None] = []
    for step in reversed(range(layer.steps)) if reverse else range(layer.steps):
        b.prefix = f"{b.node.name}/{'reverse' if reverse else 'step'}{step}"
        gates = projected
        if layer.steps > 1:
            gates = b.op("Slice", projected, [step * layer.batch], [(step + 1) * layer.batch], [0])
        new, active = cell.step(gates, state), _active(layer, step)
        if active is None:
            state = new
            history.append(new[0])
        else:
            kept, idle = [d.mul(value, active) for value in new], d.complement(active)
            state = tuple(d.add(n, d.mul(o, idle)) for n, o in zip(kept, state, strict=True))
            history.append(kept[0])
    b.prefix = b.node.name or b.node.op_type
    started = _active(layer, 0)  # An empty sequence ends in zeros, whatever its initial state.
    last = [value if started is None else d.mul(value, started) for value in state]
    return [history[::-1] if reverse else history, *([value] for value in last)]


def _active(layer: Layer, step: int) -> ir.Value | None:
    """A column of ones for the sequences that reach this step; None if all do."""
    b = layer.builder
    lengths = input_at(b.node, 4)
    known = constant_of(lengths)
    if lengths is None or (known is not None and (known > step).all()):
        return None
    if known is not None:
        return b.constant((known > step).reshape(-1, 1).astype(layer.dtype.numpy()))
    reached = b.op("Greater", b.op("Reshape", lengths, [-1, 1]), np.array(step, np.int32))
    return b.op("Cast", reached, to=int(layer.dtype))


def _join(
    layer: Layer, output: ir.Value, runs: Sequence[Sequence[ir.Value | None]]
) -> ir.Value | None:
    """An output, from each direction's [batch, hidden] pieces."""
    if not use_count(output):
        return None
    b, is_history = layer.builder, output.index() == 0
    pieces = [piece for step in zip(*runs, strict=True) for piece in step]
    joined = pieces[0] if len(pieces) == 1 else b.op("Concat", *pieces, axis=0)
    shape = [len(runs), layer.batch, layer.hidden]
    result = b.op("Reshape", joined, [layer.steps, *shape] if is_history else shape)
    if layer.batch_first:
        return b.op("Transpose", result, perm=[2, 0, 1, 3] if is_history else [1, 0, 2])
    return result
