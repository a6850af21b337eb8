"""Pieces: some rows of a tensor along one axis, and what each primitive reads to make them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from jst.int64 import ops
from jst.int64.graph import Op, Tensor
from jst.tensors import Array, Shape
from jst_ops.window import Window


@dataclass(frozen=True)
class Part:
    """The rows from `start` to `stop` along `axis`, or without an axis the whole tensor."""

    tensor: Tensor
    axis: int | None = None
    start: int = 0
    stop: int = 0

    @property
    def shape(self) -> Shape:
        """The shape of these rows."""
        sizes = enumerate(self.tensor.shape)
        return tuple(self.stop - self.start if axis == self.axis else n for axis, n in sizes)

    def of(self, array: Array) -> Array:
        """These rows of an array that has the tensor's shape."""
        if self.axis is None:
            return array
        return array[(slice(None),) * self.axis + (slice(self.start, self.stop),)]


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


@dataclass(frozen=True, eq=False)
class Piece:
    """`op` applied to the parts that it `reads` gives the part that it `makes`."""

    makes: Part
    op: Op
    reads: tuple[Part, ...]

    def tensor(self, operands: tuple[Tensor, ...]) -> Tensor:
        """The piece as a tensor. What is derived for the whole holds for any part."""
        return replace(self.makes.tensor, shape=self.makes.shape, op=self.op, operands=operands)


def whole(tensor: Tensor) -> Piece:
    """All of a computed tensor."""
    assert tensor.op is not None
    return Piece(Part(tensor), tensor.op, tuple(map(Part, tensor.operands)))


def tile(tensor: Tensor, axis: int, start: int, stop: int) -> Piece:
    """Some rows of a computed tensor, along one of the axes of its `reaches`."""
    op, reads = whole(tensor).op, []
    for x, reach in zip(tensor.operands, reaches(tensor)[axis], strict=True):
        if reach is None:
            reads.append(Part(x))
            continue
        (first, last), size = reach.rows(start, stop), x.shape[reach.axis]
        reads.append(Part(x, reach.axis, max(first, 0), min(last, size)))
        if isinstance(op, ops.Conv | ops.MaxPool) and axis >= 2:
            pads = list(op.window.pads)
            pads[axis - 2 :: len(op.window.kernel)] = max(-first, 0), max(last - size, 0)
            op = replace(op, window=replace(op.window, pads=tuple(pads)))
    return Piece(Part(tensor, axis, start, stop), op, tuple(reads))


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
