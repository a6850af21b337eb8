"""Operators that only move data, in rank 4."""

import math

import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import input_at, required_input, static_shape
from jst.graph.passes.base import LeftAlone
from jst.tools.surgery.layout import RANK, Frame, arrange
from jst.tools.surgery.rewrite import Dims, Results, Writer, dims_of, known_integers, rank_of


def reshape_in_4d(write: Writer, node: ir.Node) -> Results:
    """Reshape or Flatten as a Reshape between rank-4 tensors."""
    data, result = required_input(node, 0), node.outputs[0]
    dims = dims_of(result)
    if rank_of(data) <= RANK:
        data = Frame.around(data).enter(write, data)
    if len(dims) > RANK:
        return None
    frame = Frame.around(result)
    return [frame.leave(write, write.reshape(data, [*[1] * (RANK - len(dims)), *dims]))]


def transpose_in_4d(write: Writer, node: ir.Node) -> Results:
    """Transpose; without `perm` it reverses the old axes only."""
    data = required_input(node, 0)
    frame = Frame.around(data)
    perm = node.attributes.get_ints("perm") or range(frame.rank)[::-1]
    padding = [place for place, axis in enumerate(frame.axes) if axis is None]
    order = padding + [frame.place(axis) for axis in perm if axis in frame.axes]
    result = write.like(node, frame.enter(write, data), perm=order)[0]
    moved = Frame(frame.rank, tuple(frame.axes[place] for place in order))
    return [moved.leave(write, result, perm)]


def slice_in_4d(write: Writer, node: ir.Node) -> Results:
    """Slice; without `axes` it cuts the first of the old axes."""
    data, starts, ends = (required_input(node, index) for index in range(3))
    count = static_shape(starts)
    if input_at(node, 3) is None and count is not None:
        axes = list(range(count[0]))
    else:
        axes = known_integers(input_at(node, 3))
    frame = Frame.around(data, named=axes)
    places = write.value([frame.place(axis) for axis in axes])
    assert places is not None
    places = write.cast(places, starts.dtype or ir.DataType.INT64)
    return [frame.leave(write, write.like(node, frame.enter(write, data), starts, ends, places)[0])]


def tile_in_4d(write: Writer, node: ir.Node) -> Results:
    """Tile, with four repeats."""
    data = required_input(node, 0)
    frame = Frame.around(data, node.outputs[0])
    repeats = _per_axis(write, frame, required_input(node, 1), frame.rank)
    return [frame.leave(write, write.like(node, frame.enter(write, data), repeats)[0])]


def expand_in_4d(write: Writer, node: ir.Node) -> Results:
    """Expand, to a shape of four numbers."""
    data, shape = required_input(node, 0), required_input(node, 1)
    frame, length = Frame.around(data, node.outputs[0]), static_shape(shape)
    if length is None:
        raise LeftAlone("the rank of its result is unknown")
    sizes = _per_axis(write, frame, shape, length[0])
    return [frame.leave(write, write.like(node, frame.enter(write, data), sizes)[0])]


def _per_axis(write: Writer, frame: Frame, sizes: ir.Value, length: int) -> ir.Value | list[int]:
    """Sizes for the last `length` old axes as four, the others being 1."""
    if constant_of(sizes) is None and frame.rank <= RANK:
        return write.op("Concat", [1] * (RANK - length), sizes, axis=0)
    return frame.spread([1] * (frame.rank - length) + known_integers(sizes), 1)


def pad_in_4d(write: Writer, node: ir.Node) -> Results:
    """Pad, with no padding on the new axes."""
    data, rank = required_input(node, 0), rank_of(node.outputs[0])
    if input_at(node, 3) is not None:
        axes = known_integers(node.inputs[3])
        frame = Frame.around(data, named=axes)
        rest = [node.inputs[1], node.inputs[2], [frame.place(axis) for axis in axes]]
        return [frame.leave(write, write.like(node, frame.enter(write, data), *rest)[0])]
    pads = known_integers(node.inputs[1])
    frame = Frame.around(data, named=[index % rank for index, pad in enumerate(pads) if pad])
    pads = frame.spread(pads[:rank], 0) + frame.spread(pads[rank:], 0)
    return [frame.leave(write, write.like(node, frame.enter(write, data), pads)[0])]


def gather_in_4d(write: Writer, node: ir.Node) -> Results:
    """Gather with a flat list of int32 indices, which keeps the rank of its data."""
    data, indices = required_input(node, 0), required_input(node, 1)
    axis = node.attributes.get_int("axis", 0)
    frame, index_rank = Frame.around(data, named=[axis]), rank_of(indices)
    indices = narrow_indices(write, indices, dims_of(data)[axis])
    if index_rank <= 1:
        flat = arrange(write, indices, [0] if index_rank else [None])
    elif (stored := constant_of(indices)) is not None:
        flat = write.constant(stored.ravel())
    else:
        flat = write.reshape(indices, [_size(dims_of(indices))])
    result = write.like(node, frame.enter(write, data), flat, axis=frame.place(axis))[0]
    if index_rank > 1:
        return [write.reshape(result, dims_of(node.outputs[0]))]
    axes = [each for each in range(frame.rank) if index_rank or each != axis % frame.rank]
    return [frame.leave(write, result, axes)]


def elements_in_4d(write: Writer, node: ir.Node) -> Results:
    """GatherElements or ScatterElements, with int32 indices."""
    data, indices, *updates = (value for value in node.inputs if value is not None)
    axis = node.attributes.get_int("axis", 0)
    frame = Frame.around(data, indices, named=[axis])
    data, indices, *updates = (frame.enter(write, value) for value in (data, indices, *updates))
    indices = narrow_indices(write, indices, dims_of(data)[frame.place(axis)])
    return [
        frame.leave(write, write.like(node, data, indices, *updates, axis=frame.place(axis))[0])
    ]


def narrow_indices(write: Writer, indices: ir.Value, length: int | ir.SymbolicDim) -> ir.Value:
    """Indices as int32, which holds every valid index into an axis of this length."""
    if not isinstance(length, int) or length >= 2**31:
        return indices
    if constant_of(indices) is not None or rank_of(indices) >= RANK:
        return write.cast(indices, ir.DataType.INT32)
    frame = Frame.around(indices)
    return frame.leave(write, write.cast(frame.enter(write, indices), ir.DataType.INT32))


def _size(dims: Dims) -> int | ir.SymbolicDim:
    sizes = [dim for dim in dims if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(dims) else ir.SymbolicDim(None)
