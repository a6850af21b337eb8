"""Which rows of its operands a primitive reads to make some rows of its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jst.int64 import ops
from jst.int64.graph import Op, Tensor
from jst_ops.window import Window


@dataclass(frozen=True)
class Reach:
    """Row i of a result reads `span` rows along an operand's `axis`, from i × stride − pad on."""

    axis: int
    stride: int = 1
    pad: int = 0
    span: int = 1

    def rows(self, start: int, stop: int) -> tuple[int, int]:
        """What the rows from `start` to `stop` read, padding included."""
        return start * self.stride - self.pad, (stop - 1) * self.stride - self.pad + self.span


Reaches = dict[int, list[Reach | None]]
"""For each axis along which a result can be split: each operand's reach, or None for all of it."""


def reaches(tensor: Tensor) -> Reaches:
    """The ways to split a computed tensor. A primitive without a rule has none."""
    rule = next((rule for kind, rule in _RULES.items() if isinstance(tensor.op, kind)), None)
    found = rule(tensor.op, tensor) if rule else {}
    return {axis: each for axis, each in found.items() if tensor.shape[axis] > 1}


def _broadcast(x: Tensor, result: Tensor, axis: int) -> Reach | None:
    own = axis - len(result.shape) + len(x.shape)
    return Reach(own) if own >= 0 and x.shape[own] > 1 else None


def _elementwise(op: Op, tensor: Tensor) -> Reaches:
    axes = range(len(tensor.shape))
    return {axis: [_broadcast(x, tensor, axis) for x in tensor.operands] for axis in axes}


def _lookup(op: ops.Lookup, tensor: Tensor) -> Reaches:
    return {axis: [Reach(axis), None] for axis in range(len(tensor.operands[0].shape))}


def _matrices(op: ops.MatMul, tensor: Tensor) -> Reaches:
    found, rank = _elementwise(op, tensor), len(tensor.shape)
    found[rank - 2][1] = found[rank - 1][0] = None
    return found


def _windows(window: Window) -> dict[int, Reach]:
    """The batch, and each spatial axis on which no window lies wholly in the padding."""
    found, rank = {0: Reach(0)}, len(window.kernel)
    for i, span in enumerate(window.spans):
        if max(window.pads[i::rank]) < span:
            found[i + 2] = Reach(i + 2, window.strides[i], window.pads[i], span)
    return found


def _convolution(op: ops.Conv, tensor: Tensor) -> Reaches:
    found: Reaches = {axis: [reach, None, None] for axis, reach in _windows(op.window).items()}
    return found | ({1: [None, Reach(0), Reach(0)]} if op.group == 1 else {})


def _pool(op: ops.MaxPool, tensor: Tensor) -> Reaches:
    return {axis: [reach] for axis, reach in (_windows(op.window) | {1: Reach(1)}).items()}


_RULES: dict[type, Callable[[Any, Tensor], Reaches]] = {
    ops.Elementwise: _elementwise,
    ops.Lookup: _lookup,
    ops.MatMul: _matrices,
    ops.Conv: _convolution,
    ops.MaxPool: _pool,
}
