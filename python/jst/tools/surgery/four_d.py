"""Operators in rank 4, and the Squeeze and Unsqueeze that this leaves kept to the boundary.

Each function lifts one family: it puts the operands in a `Frame`, shifts the attributes that name
axes, and takes the results out again. The table `LIFTS` says which operators it serves.
"""

import math

import numpy as np
import onnx_ir as ir

from jst.graph import traits
from jst.graph.constants import constant_of, tensor_of
from jst.graph.nodes import (
    holds_floats,
    input_at,
    is_op,
    made_by,
    required_input,
    static_shape,
    use_count,
)
from jst.graph.passes.base import LeftAlone
from jst.graph.traits import BROADCASTING, RESHAPES, UNARY, VIEWS
from jst.tools.surgery.matmul import product_in_4d
from jst.tools.surgery.rewrite import (
    RANK,
    Dims,
    Frame,
    Replacement,
    Results,
    Rewrite,
    Writer,
    arrange,
    dims_of,
    integers,
    known_integers,
    rank_of,
    rewrites,
)

_SEARCHES = ("ArgMax", "ArgMin")
REDUCTIONS = (*traits.REDUCTIONS, *_SEARCHES)
# What each list of a window's attributes holds for an axis of length 1.
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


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


def _reduction(write: Writer, node: ir.Node) -> Results:
    """Reduce with `keepdims`, then drop what the node would have dropped."""
    data, axes = required_input(node, 0), reduced_axes(node)
    frame = Frame.around(data, named=axes)
    if not axes and frame.rank:
        return frame.wrap(write, node, 1)
    places = [frame.place(axis) for axis in axes] or [RANK - 1]
    result = reduce_4d(write, node, frame.enter(write, data), places)
    keeps = node.attributes.get_int("keepdims", 1)
    return [frame.leave(write, result, [a for a in range(frame.rank) if keeps or a not in axes])]


@rewrites("InstanceNormalization")
def instance_norm_to_4d(write: Writer, node: ir.Node) -> Results:
    """Normalise [N,C,D] as [N,C,D,1]."""
    return _channelwise(write, node) if rank_of(required_input(node, 0)) == 3 else None


def _channelwise(write: Writer, node: ir.Node) -> Results:
    """A normalisation or a global pool. New axes go last, so that the channels stay axis 1."""
    if len(node.outputs) > 1:
        raise LeftAlone("it is in training mode")
    return Frame.trailing(rank_of(required_input(node, 0))).wrap(write, node, 1)


def _window(write: Writer, node: ir.Node) -> Results:
    """A 1D convolution or pool as a 2D one of width 1."""
    frame = Frame.trailing(rank_of(required_input(node, 0)))
    if node.attributes.get_int("storage_order") and any(map(use_count, node.outputs[1:])):
        raise LeftAlone("its indices are in column-major order")
    changes = {
        name: [*numbers, neutral]
        for name, neutral in _NEUTRAL.items()
        if (numbers := node.attributes.get_ints(name))
    }
    if pads := node.attributes.get_ints("pads"):
        changes["pads"] = [pads[0], 0, pads[1], 0]
    return frame.wrap(write, node, 2 if node.op_type.startswith("Conv") else 1, **changes)


def _reshape(write: Writer, node: ir.Node) -> Results:
    """Reshape or Flatten as a Reshape between rank-4 tensors."""
    data, result = required_input(node, 0), node.outputs[0]
    dims = dims_of(result)
    if rank_of(data) <= RANK:
        data = Frame.around(data).enter(write, data)
    if len(dims) > RANK:
        return None
    frame = Frame.around(result)
    return [frame.leave(write, write.reshape(data, [*[1] * (RANK - len(dims)), *dims]))]


def _transpose(write: Writer, node: ir.Node) -> Results:
    """Transpose; without `perm` it reverses the old axes only."""
    data = required_input(node, 0)
    frame = Frame.around(data)
    perm = node.attributes.get_ints("perm") or range(frame.rank)[::-1]
    padding = [place for place, axis in enumerate(frame.axes) if axis is None]
    order = padding + [frame.place(axis) for axis in perm if axis in frame.axes]
    result = write.like(node, frame.enter(write, data), perm=order)[0]
    moved = Frame(frame.rank, tuple(frame.axes[place] for place in order))
    return [moved.leave(write, result, perm)]


def _slice(write: Writer, node: ir.Node) -> Results:
    """Slice; without `axes` it cuts the first of the old axes."""
    data, starts, ends = (required_input(node, index) for index in range(3))
    count = static_shape(starts)
    if input_at(node, 3) is None and count is not None:
        axes = list(range(count[0]))
    else:
        axes = known_integers(input_at(node, 3))
    frame = Frame.around(data, named=axes)
    places = np.array([*map(frame.place, axes)], (starts.dtype or ir.DataType.INT64).numpy())
    return frame.wrap(write, node, 1, starts, ends, places)


def _tile(write: Writer, node: ir.Node) -> Results:
    """Tile, with four repeats."""
    frame = Frame.around(required_input(node, 0), node.outputs[0])
    return frame.wrap(write, node, 1, _per_axis(write, frame, required_input(node, 1), frame.rank))


def _expand(write: Writer, node: ir.Node) -> Results:
    """Expand, to a shape of four numbers."""
    data, shape = required_input(node, 0), required_input(node, 1)
    frame, length = Frame.around(data, node.outputs[0]), static_shape(shape)
    if length is None:
        raise LeftAlone("the rank of its result is unknown")
    return frame.wrap(write, node, 1, _per_axis(write, frame, shape, length[0]))


def _per_axis(write: Writer, frame: Frame, sizes: ir.Value, length: int) -> ir.Value | list[int]:
    """Sizes for the last `length` old axes as four, the others being 1."""
    if constant_of(sizes) is None and frame.rank <= RANK:
        return write.op("Concat", [1] * (RANK - length), sizes, axis=0)
    return frame.spread([1] * (frame.rank - length) + known_integers(sizes), 1)


def _pad(write: Writer, node: ir.Node) -> Results:
    """Pad, with no padding on the new axes."""
    data, rank = required_input(node, 0), rank_of(node.outputs[0])
    if input_at(node, 3) is not None:
        axes = known_integers(node.inputs[3])
        frame = Frame.around(data, named=axes)
        rest = [node.inputs[1], node.inputs[2], [frame.place(axis) for axis in axes]]
        return frame.wrap(write, node, 1, *rest)
    pads = known_integers(node.inputs[1])
    frame = Frame.around(data, named=[index % rank for index, pad in enumerate(pads) if pad])
    pads = frame.spread(pads[:rank], 0) + frame.spread(pads[rank:], 0)
    return frame.wrap(write, node, 1, pads)


def _gather(write: Writer, node: ir.Node) -> Results:
    """Gather with a flat list of int32 indices, which keeps the rank of its data."""
    data, indices = required_input(node, 0), required_input(node, 1)
    axis = node.attributes.get_int("axis", 0)
    frame, index_rank = Frame.around(data, named=[axis]), rank_of(indices)
    indices = _narrow_indices(write, indices, dims_of(data)[axis])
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


def _elements(write: Writer, node: ir.Node) -> Results:
    """GatherElements or ScatterElements, with int32 indices."""
    data, indices, *updates = (value for value in node.inputs if value is not None)
    axis = node.attributes.get_int("axis", 0)
    frame = Frame.around(data, indices, named=[axis])
    data, indices, *updates = (frame.enter(write, value) for value in (data, indices, *updates))
    indices = _narrow_indices(write, indices, dims_of(data)[frame.place(axis)])
    return [
        frame.leave(write, write.like(node, data, indices, *updates, axis=frame.place(axis))[0])
    ]


def _narrow_indices(write: Writer, indices: ir.Value, length: int | ir.SymbolicDim) -> ir.Value:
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


def _unary(write: Writer, node: ir.Node) -> Results:
    return Frame.around(required_input(node, 0)).wrap(write, node, 1)


def _broadcasting(write: Writer, node: ir.Node) -> Results:
    return Frame.around(*filter(None, node.inputs)).wrap(write, node, len(node.inputs))


def _along(default: int, *, all_inputs: bool = False) -> Replacement:
    def lift(write: Writer, node: ir.Node) -> Results:
        data, axis = required_input(node, 0), node.attributes.get_int("axis", default)
        frame = Frame.around(data, named=[axis])
        count = len(node.inputs) if all_inputs else 1
        return frame.wrap(write, node, count, axis=frame.place(axis))

    return lift


def _layer_norm(write: Writer, node: ir.Node) -> Results:
    data, axis = required_input(node, 0), node.attributes.get_int("axis", -1)
    frame = Frame.around(data, named=range(rank_of(data))[axis:])
    return frame.wrap(write, node, 1, axis=frame.place(axis))


def _triangle(write: Writer, node: ir.Node) -> Results:
    return Frame.around(required_input(node, 0), named=(-2, -1)).wrap(write, node, 1)


def _cumulative(write: Writer, node: ir.Node) -> Results:
    data, [axis] = required_input(node, 0), known_integers(node.inputs[1])
    frame = Frame.around(data, named=[axis])
    return frame.wrap(write, node, 1, frame.place(axis))


_FAMILIES: dict[Replacement, str] = {
    _unary: " ".join([*UNARY, "CastLike", "Dropout"]),
    _broadcasting: " ".join(BROADCASTING),
    _along(-1): "Softmax LogSoftmax Hardmax LpNormalization TopK",
    _along(0): "Split",
    _along(0, all_inputs=True): "Concat",
    _layer_norm: "LayerNormalization RMSNormalization",
    _triangle: "Trilu",
    _cumulative: "CumSum",
    _reduction: " ".join(REDUCTIONS),
    product_in_4d: "MatMul Gemm",
    _window: "Conv ConvTranspose MaxPool AveragePool LpPool",
    _channelwise: """BatchNormalization InstanceNormalization GroupNormalization LRN
        GlobalAveragePool GlobalMaxPool GlobalLpPool""",
    _reshape: "Reshape Flatten",
    _transpose: "Transpose",
    _slice: "Slice",
    _tile: "Tile",
    _expand: "Expand",
    _pad: "Pad",
    _gather: "Gather",
    _elements: "GatherElements ScatterElements",
}
LIFTS = {op_type: lift for lift, op_types in _FAMILIES.items() for op_type in op_types.split()}


class OpsTo4d(Rewrite):
    """Give each operator rank-4 data, its axes shifted, and squeeze its results back.

    Arithmetic on shapes and constants stays as it is: it is folded, not run.
    """

    op_types = tuple(LIFTS)

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self._folded: set[ir.Node | None] = set()
        for node in model.graph.all_nodes():
            inputs = [v for v in node.inputs if v is not None and tensor_of(v) is None]
            on_floats = any(map(holds_floats, node.outputs))
            foldable = is_op(node, "Squeeze", "Unsqueeze", *LIFTS) and not on_floats
            if is_op(node, "Shape", "Size") or (
                foldable and all(value.producer() in self._folded for value in inputs)
            ):
                self._folded.add(node)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        if node in self._folded or _is_4d(node):
            return None
        return LIFTS[node.op_type](write, node)


def _is_4d(node: ir.Node) -> bool:
    lift = LIFTS[node.op_type]
    indexes = lift in (_gather, _elements)
    if indexes and required_input(node, 1).dtype != ir.DataType.INT32:
        return False
    data = node.inputs if lift in (_broadcasting, product_in_4d) else node.inputs[:1]
    return all(rank_of(value) == RANK for value in (*data, node.outputs[0]) if value is not None)


@rewrites("Unsqueeze")
def squeeze_pair_to_reshape(write: Writer, node: ir.Node) -> Results:
    """Squeeze → Unsqueeze, each on one constant axis, as one Reshape."""
    squeeze = made_by(node.inputs[0], "Squeeze")
    if squeeze is None or any(len(integers(input_at(n, 1)) or ()) != 1 for n in (squeeze, node)):
        return None
    return [write.reshape(required_input(squeeze, 0), dims_of(node.outputs[0]))]


@rewrites("Squeeze", "Unsqueeze")
def inner_squeeze_to_reshape(write: Writer, node: ir.Node) -> Results:
    """Each Squeeze and Unsqueeze as a Reshape, unless it reads an input or writes an output."""
    source, result, axes = required_input(node, 0), node.outputs[0], input_at(node, 1)
    if source.is_graph_input() or result.is_graph_output():
        return None
    if axes is not None and integers(axes) is None:
        return None
    return [write.reshape(source, dims_of(result))]


@rewrites(*VIEWS)
def tidy_boundary(write: Writer, node: ir.Node) -> Results:
    """One Unsqueeze takes each low-rank input to rank 4, and one reshape makes each output."""
    source, result = required_input(node, 0), node.outputs[0]
    if result.is_graph_output():
        last = made_by(source, *RESHAPES) if node.op_type == "Identity" else None
        return write.like(last) if last else None
    if not source.is_graph_input() or not rank_of(source) < rank_of(result) == RANK:
        return None
    lifted, dims = Frame.around(source).enter(write, source), dims_of(result)
    return [lifted if dims_of(lifted) == dims else write.reshape(lifted, dims)]
