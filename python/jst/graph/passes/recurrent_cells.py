"""One step of LSTM, GRU and RNN, as ONNX defines them and ONNX Runtime reads the definition."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, overload

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import input_at
from jst.graph.passes.base import LeftAlone

QUANTIZES_OPERANDS = "jst.quantizes_operands"
"""Set in the `meta` of a node that rounds to 8 bits all that it multiplies by weights."""

State = tuple[ir.Value | None, ...]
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


@dataclass(frozen=True)
class Layer:
    """The sizes of a recurrent node, and the builder of what replaces it."""

    builder: Builder
    dtype: ir.DataType
    steps: int
    batch: int
    hidden: int
    batch_first: bool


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


class Cell(abc.ABC):
    """The step of one operator in one direction."""

    gates: ClassVar[int]
    activations: ClassVar[tuple[str, ...]]
    states: ClassVar[int] = 1

    def __init__(self, d: Direction) -> None:
        self.d, self.recurrence, self.biases = d, d.matrix(2), d.parameter(3)
        self.input_bias = self._input_bias()

    def _input_bias(self) -> ir.Value | None:
        d, count = self.d, self.gates
        return d.add(d.gate(self.biases, 0, count), d.gate(self.biases, count, count))

    @abc.abstractmethod
    def step(self, x: ir.Value, state: State) -> State:
        """The next state, from the input's share of the gates, bias included."""


class _Rnn(Cell):
    gates, activations = 1, ("Tanh",)

    def step(self, x: ir.Value, state: State) -> State:
        return (self.d.activate(0, self.d.add(x, self.d.matmul(state[0], self.recurrence))),)


class _Gru(Cell):
    gates, activations = 3, ("Sigmoid", "Tanh")

    def __init__(self, d: Direction) -> None:
        self.linear = bool(d.node.attributes.get_int("linear_before_reset", 0))
        super().__init__(d)
        self.to_gates, self.to_hidden = d.gate(self.recurrence, 0, 2), d.gate(self.recurrence, 2)
        self.reset_bias = d.gate(self.biases, 5) if self.linear else None

    def _input_bias(self) -> ir.Value | None:
        d, biases = self.d, self.biases
        if biases is None or not self.linear:
            return super()._input_bias()
        both = d.add(d.gate(biases, 0, 2), d.gate(biases, 3, 2))
        return d.op("Concat", both, d.gate(biases, 2), axis=0)

    def step(self, x: ir.Value, state: State) -> State:
        d, (h,) = self.d, state
        both = d.add(d.gate(x, 0, 2), d.matmul(h, self.to_gates))
        update, reset = d.activate(0, d.gate(both, 0)), None
        if h or self.reset_bias:
            reset = d.activate(0, d.gate(both, 1))
        if self.linear:
            past = d.mul(reset, d.add(d.matmul(h, self.to_hidden), self.reset_bias))
        else:
            past = d.matmul(d.mul(reset, h), self.to_hidden)
        candidate = d.activate(1, d.add(d.gate(x, 2), past))
        return (d.add(d.mul(d.complement(update), candidate), d.mul(update, h)),)


class _Lstm(Cell):
    gates, activations, states = 4, ("Sigmoid", "Tanh", "Tanh"), 2

    def __init__(self, d: Direction) -> None:
        super().__init__(d)
        peepholes = d.parameter(7)
        self.peepholes = [d.gate(peepholes, index) for index in range(3)]

    def step(self, x: ir.Value, state: State) -> State:
        d, (h, c) = self.d, state
        gates = d.add(x, d.matmul(h, self.recurrence))

        def opening(index: int, cell: ir.Value | None) -> ir.Value:
            return d.activate(0, d.add(d.gate(gates, index), d.mul(cell, self.peepholes[index])))

        admit, coupled = opening(0, c), d.node.attributes.get_int("input_forget", 0)
        keep = c and (d.complement(admit) if coupled else opening(2, c))
        c = d.add(d.mul(keep, c), d.mul(admit, d.activate(1, d.gate(gates, 3))))
        return d.mul(opening(1, c), d.activate(2, c, clip=False)), c


CELLS: dict[str, type[Cell]] = {"RNN": _Rnn, "GRU": _Gru, "LSTM": _Lstm}


def read_activations(node: ir.Node, directions: int) -> list[list[Activation]]:
    """Each direction's activations; those with parameters take them from the lists in turn."""
    defaults = CELLS[node.op_type].activations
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
