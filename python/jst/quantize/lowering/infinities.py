"""Where the float model holds infinity or NaN, which IsInf and IsNaN ask about.

Any such value is a named error here, but for masks, which have a stand-in. So each masked tensor
gets a shadow, computed by the same nodes: its true size, in units of the largest float.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from jst.int64.graph import walk
from jst.quantize.algebra import require, reshape, step
from jst.quantize.lowering.layout import broadcast_to
from jst.quantize.lowering.masks import carries
from jst.quantize.lowering.sums import largest, total
from jst.quantize.real import Value, lift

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
