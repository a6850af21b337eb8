"""Splitting heavy layers into tiles. Tiles never overlap, and together they make every value."""

import math
from collections.abc import Mapping
from fractions import Fraction
from itertools import pairwise

import numpy as np

from jst.int64 import ops
from jst.int64.graph import Tensor
from jst.int64.reach import reaches
from jst.slicing.elements import Elements
from jst.slicing.pieces import Piece, tile, untiled
from jst.tensors import Ints

_CONSTANT_SHARE = Fraction(1, 64)
"""A fixed weight takes this much of the memory that a value takes."""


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
        if count == 1 or not (axes := reaches(tensor)):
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
        operands = zip(tensor.operands, reaches(tensor)[axis], strict=True)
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
