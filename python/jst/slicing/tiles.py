"""Splitting heavy layers into tiles. Tiles never overlap, and together they make every value.

Every value of the graph gets a number, so that moving, tiling and linking are plain indexing. A
piece is some rows of a tensor along one axis, with what its primitive reads to make them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from jst.circuit.compile import find_demands
from jst.circuit.subject import Subject
from jst.int64 import ops
from jst.int64.graph import Op, Tensor
from jst.int64.interval import Interval
from jst.int64.movement import Movement
from jst.tensors import Array, Ints, Shape

_CONSTANT_SHARE = Fraction(1, 64)
"""A fixed weight takes this much of the memory that a value takes."""


class Elements:
    """`ids[tensor]` numbers a tensor's values. A view repeats the numbers of what it moves.

    The other tensors are origins. An input stands in for its own range check, so each of its
    values is checked by the slice that first reads it. A constant only gets numbers if a view or
    an output reads it.
    """

    def __init__(self, subject: Subject) -> None:
        tensors = subject.tensors
        demands = find_demands(tensors)
        self.ids: dict[Tensor, Ints] = {}
        self.origins: list[Tensor] = []
        self.intervals: list[Interval] = []
        self.count = 0
        starts = []
        moved = {x for tensor in tensors if is_view(tensor) for x in tensor.operands}
        moved.update(x for section in subject.results for x in subject.members[section.key])
        for tensor in tensors:
            if tensor.op is not None and is_view(tensor):
                self.ids[tensor] = tensor.op.evaluate(*(self.ids[x] for x in tensor.operands))
            elif tensor.value is None or tensor in moved:
                starts.append(self.count)
                self.count += tensor.size
                self.ids[tensor] = np.arange(starts[-1], self.count).reshape(tensor.shape)
                self.origins.append(tensor)
                self.intervals.append(
                    demands[tensor].interval if is_supplied(tensor) else tensor.interval
                )
        self.starts = np.array(starts, np.int64)

    def spread(self, values: Sequence[int]) -> Array:
        """A value for each origin, repeated for each of its elements."""
        return np.repeat(values, [origin.size for origin in self.origins])

    def by_origin(self, ids: Ints) -> list[tuple[int, Ints]]:
        """Rising `ids` in groups, each with the number of its origin."""
        origins, firsts = np.unique(np.searchsorted(self.starts, ids, "right") - 1, True)
        return list(zip(origins.tolist(), np.split(ids, firsts[1:]), strict=False))


def is_supplied(tensor: Tensor) -> bool:
    """Whether the prover supplies the tensor: an input, or a hashed weight."""
    return tensor.op is None and tensor.value is None


def is_view(tensor: Tensor) -> bool:
    """Whether the tensor only shows values of others."""
    if isinstance(tensor.op, ops.RangeCheck):
        return is_supplied(tensor.operands[0])
    return isinstance(tensor.op, Movement)


def is_computed(tensor: Tensor) -> bool:
    """Whether the tensor has values of its own that a gadget constrains."""
    return tensor.op is not None and not is_view(tensor)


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
    """Some rows of a computed tensor, along one of the axes of its `Tensor.reaches`."""
    op, reads = untiled(tensor).op, []
    for x, reach in zip(tensor.operands, tensor.reaches[axis], strict=True):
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


class Tiling:
    """The `pieces` of computed tensors, each in about the number of tiles that `counts` asks for.

    `maker` gives, for each element, the number of the piece that makes it, or −1. `depth` counts
    the layers on the longest path to each piece.
    """

    def __init__(self, elements: Elements, counts: Mapping[Tensor, int]) -> None:
        self._ids = elements.ids
        self._tiles: dict[Tensor, list[Piece]] = {}
        self._depths: dict[Tensor, int] = {}
        self.pieces: list[Piece] = []
        self.depth: list[int] = []
        self.maker = np.full(elements.count, -1, np.int32)
        for tensor in elements.ids:
            deepest = max((self._depths.get(x, 0) for x in tensor.operands), default=0)
            self._depths[tensor] = deepest + (tensor in counts)
            if tensor in counts:
                self._tiles[tensor] = self._split(tensor, counts[tensor])
                for piece in self._tiles[tensor]:
                    self.maker[piece.makes.of(self._ids[tensor])] = len(self.pieces)
                    self.pieces.append(piece)
                    self.depth.append(self._depths[tensor])

    def _split(self, tensor: Tensor, count: int) -> list[Piece]:
        """An elementwise layer keeps its operand's tiles, so that their gadgets still merge.

        A layer that shrinks its operand, such as a pool, gets as many, so that few values wait.
        """
        alike = [x for x in tensor.operands if x.shape == tensor.shape and x in self._tiles]
        if alike and isinstance(tensor.op, ops.Elementwise):
            parts = [piece.makes for piece in self._tiles[max(alike, key=self._depths.__getitem__)]]
            tiles = [tile(tensor, p.axis, p.start, p.stop) for p in parts if p.axis is not None]
            return tiles or [untiled(tensor)]
        larger = (x for x in tensor.operands if x.size > 2 * tensor.size)
        count = max([count, *(len(self._tiles.get(x, ())) for x in larger)])
        if count == 1 or not (axes := tensor.reaches):
            return [untiled(tensor)]
        return min((self._tiled(tensor, axis, count) for axis in axes), key=self._burden)

    def _tiled(self, tensor: Tensor, axis: int, count: int) -> list[Piece]:
        inner = _even(tensor.shape[axis], count, self._steps(tensor, axis))
        edges = sorted({0, *inner.tolist(), tensor.shape[axis]})
        return [tile(tensor, axis, start, stop) for start, stop in pairwise(edges)]

    def _burden(self, tiles: list[Piece]) -> Fraction:
        """The values that a middle tile makes and reads, and that are made along with those."""
        piece = tiles[(len(tiles) - 1) // 2]
        burden = Fraction(math.prod(piece.makes.shape))
        for part in piece.reads:
            if part.tensor.value is not None:
                burden += _CONSTANT_SHARE * math.prod(part.shape)
                continue
            makers = np.unique(self.maker[part.of(self._ids[part.tensor])])
            burden += math.prod(part.shape)
            burden += sum(math.prod(self.pieces[i].makes.shape) for i in makers[makers >= 0])
        return burden

    def _steps(self, tensor: Tensor, axis: int) -> Ints:
        """The rows that are the first to read some piece of the deepest operand."""
        operands = zip(tensor.operands, tensor.reaches[axis], strict=True)
        split = [(x, reach) for x, reach in operands if reach and x.value is None]
        if not split:
            return np.zeros(0, np.int64)
        x, reach = max(split, key=lambda pair: self._depths[pair[0]])
        makers = np.moveaxis(self.maker[self._ids[x]], reach.axis, 0)
        latest = np.maximum.accumulate(makers.reshape(len(makers), -1).max(1, initial=-1))
        last = np.arange(tensor.shape[axis]) * reach.stride + reach.rows(0, 1)[1] - 1
        return np.flatnonzero(np.diff(latest[np.minimum(last, len(latest) - 1)])) + 1


def _even(rows: int, count: int, steps: Ints) -> Ints:
    """The edges between even tiles, each moved to one of `steps` if that is near."""
    count = min(count, rows)
    edges = np.arange(1, count) * rows // count
    if not steps.size:
        return edges
    nearest = steps[np.abs(edges[:, None] - steps).argmin(1)]
    return np.where(2 * count * np.abs(nearest - edges) <= rows, nearest, edges)
