"""Masks, infinity and NaN."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from jst.int64.graph import walk
from jst.quantize.algebra import floor, require, reshape, step
from jst.quantize.lowering.layout import broadcast_to, largest, total
from jst.quantize.real import Value, lift

STAND_IN = 2.0**12
"""Large enough to dwarf scores, and within the range that is checked when there is no data."""

_ENORMOUS = 2.0**29
_LEAST_FACTOR = 2.0**-5

_SINKS = {"Softmax", "Exp", "IsInf"}
_CARRY_ANY_INPUT = {"Add", "Sub", "Where", "Concat", "Max", "Min", "Pad"}
_CARRY_FIRST_INPUT = {
    *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *("Slice", "Split", "Tile", "Gather", "Trilu", "ReduceMax"),
}


class Masks:
    """Follows the masks of one graph, and adapts the operands of the nodes that they meet."""

    def __init__(self, graph: ir.Graph) -> None:
        self._harmless: set[ir.Value] = set()
        self._masked: set[ir.Value | None] = set()
        for node in reversed(graph):
            for tensor in node.outputs:
                if not tensor.is_graph_output() and all(self._ends(*use) for use in tensor.uses()):
                    self._harmless.add(tensor)

    def adapt(self, node: ir.Node, operands: Sequence[Value | None]) -> list[Value | None]:
        """The operands to lower the node with."""
        adapted = list(operands)
        masked = [tensor in self._masked for tensor in node.inputs]
        for index, operand in enumerate(operands):
            starts = self._passes_on(node) if node.op_type == "Mul" else self._ends(node, index)
            if starts and operand is not None and node.op_type not in ("Max", "Min"):
                adapted[index] = _moderate(operand)
                masked[index] |= adapted[index] is not operand
        if not any(masked) or _is_sink(node):
            return adapted
        self._masked.update(node.outputs)
        if node.op_type not in ("Add", "Sub", "Mul", "Where"):
            return adapted
        *condition, a, b = (operand for operand in adapted if operand is not None)
        if node.op_type == "Mul":
            return [a if masked[0] else _switch(a), b if masked[1] else _switch(b)]
        a, b = (a if masked[-2] else _score(a)), (b if masked[-1] else _score(b))
        if node.op_type == "Add":
            a, b = _absorb(a, b, *masked)
        elif node.op_type == "Sub" and not all(masked):
            a, b = _absorb(a, -b, *masked)
            b = -b
        return [*condition, a, b]

    def _ends(self, node: ir.Node, index: int) -> bool:
        """Whether a mask at this input only reaches exponentials, and is still a mask there."""
        return _is_sink(node) or (carries(node, index) and self._passes_on(node))

    def _passes_on(self, node: ir.Node) -> bool:
        return all(tensor in self._harmless for tensor in node.outputs)


def _is_sink(node: ir.Node) -> bool:
    """Whether the node makes the same of a mask as of its stand-in. Neither of them is zero."""
    if node.op_type == "Equal":
        return any(
            x and x.const_value is not None and not x.const_value.numpy().any() for x in node.inputs
        )
    return node.op_type in _SINKS


def carries(node: ir.Node, index: int) -> bool:
    """Whether a mask at this input is still one in the node's result."""
    if node.op_type == "Cast":
        return ir.DataType(node.attributes["to"].as_int()).is_floating_point()
    if node.op_type == "ScatterND":
        return index != 1 and node.attributes.get_string("reduction", "none") == "none"
    if node.op_type == "Mul" or (node.op_type == "Div" and index == 0):
        other = node.inputs[1 - index]
        if other is None or other.const_value is None:
            return False
        sizes = np.abs(other.const_value.numpy().astype(np.float64))
        if node.op_type == "Div":
            return bool((sizes <= 1 / _LEAST_FACTOR).all())
        return bool(((sizes == 0) | (sizes >= _LEAST_FACTOR)).all())
    return node.op_type in _CARRY_ANY_INPUT or (index == 0 and node.op_type in _CARRY_FIRST_INPUT)


def _moderate(x: Value) -> Value:
    if x.constant is None or x.constant.dtype.kind != "f":
        return x
    enormous = np.abs(x.constant) >= _ENORMOUS
    if not enormous.any():
        return x
    return lift(np.where(enormous, np.sign(x.constant) * STAND_IN, x.constant))


def _switch(x: Value) -> Value:
    """A mask's computed factor. A fraction could shrink the stand-in, so it is a named error."""
    if x.integer or x.constant is not None:
        return x
    below = floor(x)
    return below + require(below + floor(-x), 0, 0)


def _score(x: Value) -> Value:
    """What a mask hides, which the stand-in must dwarf."""
    return x if x.constant is not None else require(x, -STAND_IN / 2, STAND_IN / 2)


def _absorb(a: Value, b: Value, a_masked: bool, b_masked: bool) -> tuple[Value, Value]:
    """Terms of a sum in which, as in floats, a mask swallows the score that is added to it."""
    a_open, b_open = (step(term + STAND_IN * 3 / 4) for term in (a, b))
    if a_masked and b_masked:
        return a * (1 - a_open * (1 - b_open)), b * (1 - b_open * (1 - a_open))
    if a_masked:
        return require(a, -STAND_IN * 2**10, STAND_IN / 2), b * a_open
    return a * b_open, require(b, -STAND_IN * 2**10, STAND_IN / 2)


_INFINITE = 2**20
_OVERFLOW = 1.0625
_DATA_INPUTS = {"Where": (1, 2), "Pad": (0, 2), "Mul": (), "Div": ()}
"""For operators that have other inputs too, those that a mask takes the place of."""

Operands = Sequence[Value | None]


class Infinities:
    """Follows the masks of one graph. What IsInf and IsNaN never read costs nothing."""

    def __init__(self) -> None:
        self._shadows: dict[ir.Value | None, Value] = {}
        self._undefined: dict[ir.Value | None, Value] = {}
        self._unguarded: dict[Value, Value] = {}

    def follow(
        self,
        node: ir.Node,
        operands: Operands,
        result: Value,
        lower: Callable[[Operands], list[Value]],
    ) -> None:
        """Take note of a lowered node. `lower` lowers it again, with other operands."""
        if node.op_type != "Softmax" and not any(carries(node, i) for i in range(len(operands))):
            return
        shadows = [self._shadow(*pair) for pair in zip(node.inputs, operands, strict=True)]
        if node.op_type == "Softmax":
            self._follow_softmax(node, shadows[0], result)
        elif any(each and carries(node, index) for index, each in enumerate(shadows)):
            if node.op_type == "Sub" and shadows[0] and shadows[1]:
                self._unguarded[result] = _infinite(shadows[0]) * _infinite(shadows[1])
            given = [shadows[i] or _ordinary(node, i, x) for i, x in enumerate(operands)]
            self._shadows.update(zip(node.outputs, lower(given), strict=False))

    def is_infinite(self, tensor: ir.Value | None, x: Value, sign: int) -> Value:
        """1 where x, which stands for the tensor, is infinite with that sign."""
        shadow = self._shadows.get(tensor)
        return _never(x) if shadow is None else step(shadow * sign - _OVERFLOW)

    def is_nan(self, tensor: ir.Value | None, x: Value) -> Value:
        """1 where x is NaN. One that has passed through other nodes is a named error."""
        flags = self._undefined.get(tensor) or _never(x)
        for source in walk([x]) if self._unguarded else ():
            if source in self._unguarded:
                count = total(reshape(self._unguarded[source], (-1,)), [0])
                flags = flags + require(reshape(count, ()), 0, 0)
        return broadcast_to(flags, x.shape)

    def _shadow(self, tensor: ir.Value | None, x: Value | None) -> Value | None:
        if x is None or x.constant is None or x.constant.dtype.kind != "f" or not x.size:
            return self._shadows.get(tensor)
        double = tensor is not None and tensor.dtype == ir.DataType.DOUBLE
        most = float(np.finfo(np.float64 if double else np.float32).max)
        if max(x.constant.max(), -x.constant.min()) <= most / 2:
            return None
        return lift(np.rint(np.clip(x.constant / most, -_INFINITE, _INFINITE)))

    def _follow_softmax(self, node: ir.Node, shadow: Value | None, result: Value) -> None:
        """A row is NaN if its maximum is infinite, as in one that is all −inf."""
        (output,), axis = node.outputs, node.attributes.get_int("axis", -1)
        self._undefined[output] = _infinite(largest(shadow, [axis])) if shadow else lift(0)
        if shadow and not any(reader.op_type == "IsNaN" for reader in output.consumers()):
            self._unguarded[result] = self._undefined[output]


def _ordinary(node: ir.Node, index: int, operand: Value | None) -> Value | None:
    """What a node reads in place of an operand that holds no mask."""
    special = _DATA_INPUTS.get(node.op_type)
    is_data = carries(node, index) if special is None else index in special
    return broadcast_to(lift(0), operand.shape) if operand and is_data else operand


def _infinite(shadow: Value) -> Value:
    return step(shadow - _OVERFLOW) + step(-shadow - _OVERFLOW)


def _never(x: Value) -> Value:
    """Zeros that depend on x, so that x is computed, and is an error where it is not finite."""
    return step(x) * 0
