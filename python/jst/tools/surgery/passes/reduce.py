"""Reductions in rank 4."""

import onnx_ir as ir

from jst.graph import traits
from jst.graph.nodes import required_input
from jst.graph.passes.base import LeftAlone
from jst.tools.surgery.layout import RANK, Frame
from jst.tools.surgery.rewrite import Results, Writer, rank_of

_SEARCHES = ("ArgMax", "ArgMin")
REDUCTIONS = (*traits.REDUCTIONS, *_SEARCHES)


def reduced_axes(node: ir.Node) -> list[int]:
    """The axes that a reduction removes or shortens to 1, counted from 0."""
    every = range(rank_of(required_input(node, 0)))
    if node.op_type in _SEARCHES:
        return [every[node.attributes.get_int("axis", 0)]]
    if (axes := traits.reduced_axes(node, len(every))) is None:
        raise LeftAlone("its axes or sizes are computed at run time")
    return sorted({every[axis] for axis in axes})


def reduce_4d(write: Writer, node: ir.Node, data: ir.Value, axes: list[int]) -> ir.Value:
    """A copy of a reduction, over other data and axes, that keeps its dimensions."""
    if node.op_type in _SEARCHES:
        return write.like(node, data, axis=axes[0], keepdims=1)[0]
    if node.op_type == "ReduceSum" or write.opset >= 18:
        return write.like(node, data, axes, keepdims=1)[0]
    return write.like(node, data, axes=axes, keepdims=1)[0]


def reduction_in_4d(write: Writer, node: ir.Node) -> Results:
    """Reduce with `keepdims`, then drop what the node would have dropped."""
    data, axes = required_input(node, 0), reduced_axes(node)
    frame = Frame.around(data, named=axes)
    if not axes and frame.rank:
        return frame.wrap(write, node, 1)
    places = [frame.place(axis) for axis in axes] or [RANK - 1]
    result = reduce_4d(write, node, frame.enter(write, data), places)
    keeps = node.attributes.get_int("keepdims", 1)
    return [frame.leave(write, result, [a for a in range(frame.rank) if keeps or a not in axes])]
