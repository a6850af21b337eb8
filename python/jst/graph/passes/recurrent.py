"""LSTM, GRU and RNN, unrolled into matrix products and elementwise operators.

Each step is as ONNX defines it, and as ONNX Runtime reads that definition. The input's share of
the gates is one product for all steps. States are [batch, hidden], and a state of None is zero,
which saves the first step its products.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
import onnx_ir as ir

from jst.graph import limits
from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import describe, input_at, is_op, required_input, static_shape, use_count
from jst.graph.passes.base import LeftAlone, NodePass

QUANTIZES_OPERANDS = "jst.quantizes_operands"
"""Set in the `meta` of a node that rounds to 8 bits all that it multiplies by weights."""

State = tuple[ir.Value | None, ...]
Cell = tuple[ir.Value | None, Callable[[ir.Value, State], State]]
"""The bias that joins the input's share of the gates, and the step from that share and a state."""
Activation = tuple[str, dict[str, float]]

# Each activation's parameters, and their defaults where ONNX and its runtime agree on one.
_ACTIVATIONS: dict[str, dict[str, float | None]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "Affine": {"alpha": None, "beta": None},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": None, "beta": None},
    "ThresholdedRelu": {"alpha": None},
}

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class Layer:
    """The sizes of a recurrent node, and the builder of what replaces it."""

    builder: Builder
    dtype: ir.DataType
    steps: int
    batch: int
    hidden: int
    batch_first: bool
    lengths: ir.Value | None


class Direction:
    """One direction's parameters, and arithmetic in which None is zero."""

    def __init__(self, layer: Layer, index: int, activations: Sequence[Activation]) -> None:
        self.layer, self.index, self.activations = layer, index, activations
        self.op, self.node = layer.builder.op, layer.builder.node

    def parameter(self, position: int, axis: int = 0) -> ir.Value | None:
        """This direction's part of an optional input; None if it is absent or all zero."""
        value = input_at(self.node, position)
        known = constant_of(value)
        if value is None or (known is not None and not known.any()):
            return None
        return self._part(value, axis)

    def matrix(self, position: int) -> ir.Value:
        """W or R, transposed for use on the right."""
        return self.op("Transpose", self._part(self.node.inputs[position], 0), perm=[1, 0])

    def initial_state(self, position: int) -> ir.Value | None:
        """The hidden or cell state before the first step."""
        return self.parameter(position, axis=int(self.layer.batch_first))

    def gate(self, value: ir.Value | None, first: int, count: int = 1) -> ir.Value | None:
        """The columns of `count` gates."""
        start, end = first * self.layer.hidden, (first + count) * self.layer.hidden
        return value and self.op("Slice", value, [start], [end], [-1])

    @overload
    def add(self, a: ir.Value, b: ir.Value | None) -> ir.Value: ...
    @overload
    def add(self, a: ir.Value | None, b: ir.Value | None) -> ir.Value | None: ...
    def add(self, a: ir.Value | None, b: ir.Value | None) -> ir.Value | None:
        """a + b."""
        return self.op("Add", a, b) if a and b else a or b

    def mul(self, a: ir.Value | None, b: ir.Value | None) -> ir.Value | None:
        """a * b."""
        return a and b and self.op("Mul", a, b)

    @overload
    def matmul(self, a: ir.Value, b: ir.Value) -> ir.Value: ...
    @overload
    def matmul(self, a: ir.Value | None, b: ir.Value | None) -> ir.Value | None: ...
    def matmul(self, a: ir.Value | None, b: ir.Value | None) -> ir.Value | None:
        """a @ b, where b holds weights."""
        if a and self.node.meta.get(QUANTIZES_OPERANDS):
            a = self.op("DequantizeLinear", *self.layer.builder.ops(3, "DynamicQuantizeLinear", a))
        return a and b and self.op("MatMul", a, b)

    def complement(self, value: ir.Value) -> ir.Value:
        """1 - value."""
        return self.op("Sub", self._number(1), value)

    def activate(self, which: int, x: ir.Value | None, *, clip: bool = True) -> ir.Value:
        """The node's activation number `which`, after its `clip`."""
        name, parameters = self.activations[which]
        bound = self.node.attributes.get_float("clip")
        if clip and bound is not None:
            x = self.op("Clip", x, self._number(-bound), self._number(bound))
        if name not in ("Affine", "ScaledTanh"):
            return self.op(name, x, **parameters)
        alpha, beta = self._number(parameters["alpha"]), self._number(parameters["beta"])
        if name == "Affine":
            return self.op("Add", self.op("Mul", x, alpha), beta)
        return self.op("Mul", self.op("Tanh", self.op("Mul", x, beta)), alpha)

    def _number(self, number: float) -> ir.Value:
        return self.layer.builder.constant(np.array(number, self.layer.dtype.numpy()))

    def _part(self, value: ir.Value | None, axis: int) -> ir.Value:
        if self.node.attributes.get_string("direction") == "bidirectional":
            value = self.op("Slice", value, [self.index], [self.index + 1], [axis])
        return self.op("Squeeze", value, [axis])


def _summed(d: Direction, biases: ir.Value | None, gates: int) -> ir.Value | None:
    """The input's bias and the state's, which ONNX lists one after the other."""
    return d.add(d.gate(biases, 0, gates), d.gate(biases, gates, gates))


def _rnn(d: Direction, recurrence: ir.Value, biases: ir.Value | None) -> Cell:
    def step(x: ir.Value, state: State) -> State:
        return (d.activate(0, d.add(x, d.matmul(state[0], recurrence))),)

    return _summed(d, biases, 1), step


def _gru(d: Direction, recurrence: ir.Value, biases: ir.Value | None) -> Cell:
    linear = d.node.attributes.get_int("linear_before_reset", 0)
    if biases is None or not linear:
        input_bias = _summed(d, biases, 3)
    else:
        of_gates = d.add(d.gate(biases, 0, 2), d.gate(biases, 3, 2))
        input_bias = d.op("Concat", of_gates, d.gate(biases, 2), axis=0)
    to_gates, to_hidden = d.gate(recurrence, 0, 2), d.gate(recurrence, 2)
    reset_bias = d.gate(biases, 5) if linear else None

    def step(x: ir.Value, state: State) -> State:
        (h,) = state
        both = d.add(d.gate(x, 0, 2), d.matmul(h, to_gates))
        update = d.activate(0, d.gate(both, 0))
        reset = d.activate(0, d.gate(both, 1)) if h or reset_bias else None
        if linear:
            past = d.mul(reset, d.add(d.matmul(h, to_hidden), reset_bias))
        else:
            past = d.matmul(d.mul(reset, h), to_hidden)
        candidate = d.activate(1, d.add(d.gate(x, 2), past))
        return (d.add(d.mul(d.complement(update), candidate), d.mul(update, h)),)

    return input_bias, step


def _lstm(d: Direction, recurrence: ir.Value, biases: ir.Value | None) -> Cell:
    input_bias, given = _summed(d, biases, 4), d.parameter(7)
    peepholes = [d.gate(given, index) for index in range(3)]

    def step(x: ir.Value, state: State) -> State:
        h, c = state
        gates = d.add(x, d.matmul(h, recurrence))

        def opening(index: int, cell: ir.Value | None) -> ir.Value:
            return d.activate(0, d.add(d.gate(gates, index), d.mul(cell, peepholes[index])))

        admit, coupled = opening(0, c), d.node.attributes.get_int("input_forget", 0)
        keep = c and (d.complement(admit) if coupled else opening(2, c))
        c = d.add(d.mul(keep, c), d.mul(admit, d.activate(1, d.gate(gates, 3))))
        return d.mul(opening(1, c), d.activate(2, c, clip=False)), c

    return input_bias, step


CELLS = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}
_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}


def read_activations(node: ir.Node, directions: int) -> list[list[Activation]]:
    """Each direction's activations; those with parameters take them from the lists in turn."""
    defaults = _USUAL[node.op_type]
    count = len(defaults)
    names = node.attributes.get_strings("activations") or defaults * directions
    if len(names) < count * directions:
        raise LeftAlone(f"it lists {len(names)} activations instead of {count * directions}")
    given = {p: iter(node.attributes.get_floats(f"activation_{p}", ())) for p in ("alpha", "beta")}
    spellings = {name.lower(): name for name in _ACTIVATIONS}
    found: list[Activation] = []
    for name in names:
        if name.lower() not in spellings:
            raise LeftAlone(f"its activation '{name}' is unknown")
        known, parameters = spellings[name.lower()], {}
        for parameter, default in _ACTIVATIONS[known].items():
            if (number := next(given[parameter], default)) is None:
                raise LeftAlone(f"its activation {known} has no {parameter}")
            parameters[parameter] = number
        found.append((known, parameters))
    return [found[index * count : (index + 1) * count] for index in range(directions)]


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
        b, given = Builder(node), input_at(node, 4)
        lengths = given and b.checked(given, 0, steps)
        return Layer(b, x.dtype, steps, batch, recurrence[2], batch_first, lengths)


def _run(d: Direction, rows: ir.Value, reverse: bool) -> list[Sequence[ir.Value | None]]:
    """One direction's part of each output: the hidden state of every step, then the last states."""
    layer, b = d.layer, d.layer.builder
    input_bias, advance = CELLS[b.node.op_type](d, d.matrix(2), d.parameter(3))
    projected = d.add(d.matmul(rows, d.matrix(1)), input_bias)
    state: State = tuple(map(d.initial_state, (5, 6) if b.node.op_type == "LSTM" else (5,)))
    history: list[ir.Value | None] = []
    for step in reversed(range(layer.steps)) if reverse else range(layer.steps):
        b.prefix = f"{b.node.name}/{'reverse' if reverse else 'step'}{step}"
        gates = projected
        if layer.steps > 1:
            gates = b.op("Slice", projected, [step * layer.batch], [(step + 1) * layer.batch], [0])
        new, active = advance(gates, state), _active(layer, step)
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
    b, lengths = layer.builder, layer.lengths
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
