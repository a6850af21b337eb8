"""Pieces: some rows of a tensor along one axis, and what each primitive reads to make them."""

from dataclasses import dataclass, replace

from jst.int64 import ops
from jst.int64.graph import Op, Tensor
from jst.int64.reach import reaches
from jst.tensors import Array, Shape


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


@dataclass(frozen=True, eq=False)
class Piece:
    """`op` applied to the parts that it `reads` gives the part that it `makes`."""

    makes: Part
    op: Op
    reads: tuple[Part, ...]

    def tensor(self, operands: tuple[Tensor, ...]) -> Tensor:
        """The piece as a tensor. What is derived for the whole holds for any part."""
        return replace(self.makes.tensor, shape=self.makes.shape, op=self.op, operands=operands)


def untiled(tensor: Tensor) -> Piece:
    """All of a computed tensor."""
    assert tensor.op is not None
    return Piece(Part(tensor), tensor.op, tuple(map(Part, tensor.operands)))


def tile(tensor: Tensor, axis: int, start: int, stop: int) -> Piece:
    """Some rows of a computed tensor, along one of the axes of its `reaches`."""
    op, reads = untiled(tensor).op, []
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
