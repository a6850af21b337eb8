"""Moving tensors to rank 4 and back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of, tensor_of
from jst.graph.nodes import input_at, made_by, required_input, static_shape
from jst.graph.passes.base import LeftAlone
from jst.tools.surgery.rewrite import Writer, dims_of, rank_of

RANK = 4

Axes = Sequence[int | None]
"""For each new axis, the old axis that it is, or None for a new one of length 1."""


def arrange(write: Writer, value: ir.Value, axes: Axes) -> ir.Value:
    """A value with its axes in this order; those left out must have length 1.

    A weight, quantized or not, is stored anew, so that its other readers see no change.
    """
    rank = rank_of(value)
    if list(axes) == list(range(rank)):
        return value
    kept = [axis for axis in axes if axis is not None]
    dropped = [axis for axis in range(rank) if axis not in kept]
    added = [place for place, axis in enumerate(axes) if axis is None]

    def make() -> ir.Value:
        if (data := constant_of(value)) is not None:
            moved = data.transpose(kept + dropped).reshape([data.shape[axis] for axis in kept])
            return write.constant(np.expand_dims(moved, tuple(added)), f"{value.name}/4d")
        node = stored_dequantize(value)
        if node is not None and quantized_axis(node) not in dropped:
            return arrange_quantizer(write, node, axes)
        result = write.squeeze(value, dropped)
        if kept != sorted(kept):
            result = write.op("Transpose", result, perm=[sorted(kept).index(a) for a in kept])
        return write.unsqueeze(result, added)

    return write.once((value, "arrange", *axes), make)


def stored_dequantize(value: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that makes this value from a constant, if there is one."""
    node = made_by(value, "DequantizeLinear")
    return node if node is not None and tensor_of(node.inputs[0]) is not None else None


def is_stored(value: ir.Value | None) -> bool:
    """Whether this is a weight, quantized or not."""
    return tensor_of(value) is not None or stored_dequantize(value) is not None


def quantized_axis(node: ir.Node) -> int | None:
    """The axis along which a QuantizeLinear or DequantizeLinear has its scales, if it has many."""
    one_scale = static_shape(required_input(node, 1)) in ((), (1,))
    if one_scale and not node.attributes.get_int("block_size"):
        return None
    return int(node.attributes.get_int("axis", 1)) % rank_of(required_input(node, 0))


def arrange_quantizer(write: Writer, node: ir.Node, axes: Axes) -> ir.Value:
    """A copy of a QuantizeLinear or DequantizeLinear that works on its input in this order."""
    axis = quantized_axis(node)
    moved = node.inputs if node.attributes.get_int("block_size") else node.inputs[:1]
    inputs = [value and arrange(write, value, axes) for value in moved]
    return write.like(node, *inputs, axis=None if axis is None else axes.index(axis))[0]


@dataclass(frozen=True)
class Frame:
    """Where the axes of a rank-`rank` tensor lie in a rank-4 one."""

    rank: int
    axes: tuple[int | None, ...]

    @classmethod
    def trailing(cls, rank: int) -> Self:
        """Ones after the dimensions, which keeps batch and channels in place."""
        if rank > RANK:
            raise LeftAlone("it has more than two spatial dimensions")
        return cls(rank, (*range(rank), *[None] * (RANK - rank)))

    @classmethod
    def around(cls, *values: ir.Value, named: Collection[int] = ()) -> Self:
        """Ones before the dimensions of tensors that broadcast together.

        Above rank 4 the first axes of length 1 go instead, but none that the operator `named`.
        """
        shapes = [dims_of(value) for value in values]
        rank = max(map(len, shapes))
        spare = [
            axis
            for axis in range(rank)
            if axis not in named
            and axis - rank not in named
            and all(len(dims) < rank - axis or dims[axis - rank] == 1 for dims in shapes)
        ][: max(0, rank - RANK)]
        if rank - len(spare) > RANK:
            raise LeftAlone("it needs more than four dimensions")
        kept = [axis for axis in range(rank) if axis not in spare]
        return cls(rank, (*[None] * (RANK - len(kept)), *kept))

    def place(self, axis: int) -> int:
        """Where an old axis, which may count from the end, lies now."""
        return self.axes.index(range(self.rank)[axis])

    def spread(self, numbers: Sequence[int], fill: int) -> list[int]:
        """A list with a number for each old axis as one for each new axis."""
        return [fill if axis is None else numbers[axis] for axis in self.axes]

    def enter(self, write: Writer, value: ir.Value) -> ir.Value:
        """A tensor as rank 4. One of lower rank is aligned as broadcasting aligns it."""
        first = self.rank - rank_of(value)
        return arrange(
            write, value, [None if a is None or a < first else a - first for a in self.axes]
        )

    def leave(self, write: Writer, value: ir.Value, axes: Sequence[int] | None = None) -> ir.Value:
        """A rank-4 result with the old axes again, or only with those in `axes`."""
        wanted = range(self.rank) if axes is None else axes
        return arrange(write, value, [self.place(a) if a in self.axes else None for a in wanted])

    def wrap(self, write: Writer, node: ir.Node, data: int, **changes: object) -> list[ir.Value]:
        """A copy of a node that takes its first `data` inputs, and gives its outputs, as rank 4."""
        inputs = [input_at(node, index) for index in range(data)]
        results = write.like(node, *(v and self.enter(write, v) for v in inputs), **changes)
        return [self.leave(write, result) if result.name else result for result in results]
