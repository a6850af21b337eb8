"""Attention masks: constants such as −inf, whose only effect is to make an exponential vanish.

Where all that such a constant reaches is Softmax or Exp, a moderate one stands in for it.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from jst.quantize.algebra import floor, require, step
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
