"""Every remaining operator in rank 4. The table says how each one is moved there."""

from collections.abc import Callable

import onnx_ir as ir

from jst.graph.constants import tensor_of
from jst.graph.nodes import is_op, required_input
from jst.graph.traits import BROADCASTING, UNARY
from jst.tools.surgery.layout import RANK, Frame
from jst.tools.surgery.passes import movement
from jst.tools.surgery.passes.matmul import product_in_4d
from jst.tools.surgery.passes.reduce import REDUCTIONS, reduction_in_4d
from jst.tools.surgery.passes.spatial import channelwise_in_4d, window_in_4d
from jst.tools.surgery.rewrite import Results, Rewrite, Writer, known_integers, rank_of
from jst.tools.surgery.values import is_float

Lift = Callable[[Writer, ir.Node], Results]


def _unary(write: Writer, node: ir.Node) -> Results:
    return Frame.around(required_input(node, 0)).wrap(write, node, 1)


def _broadcasting(write: Writer, node: ir.Node) -> Results:
    return Frame.around(*filter(None, node.inputs)).wrap(write, node, len(node.inputs))


def _along(default: int, *, all_inputs: bool = False) -> Lift:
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
    return [frame.leave(write, write.like(node, frame.enter(write, data), frame.place(axis))[0])]


_FAMILIES: dict[Lift, str] = {
    _unary: " ".join([*UNARY, "CastLike", "Dropout"]),
    _broadcasting: " ".join(BROADCASTING),
    _along(-1): "Softmax LogSoftmax Hardmax LpNormalization TopK",
    _along(0): "Split",
    _along(0, all_inputs=True): "Concat",
    _layer_norm: "LayerNormalization RMSNormalization",
    _triangle: "Trilu",
    _cumulative: "CumSum",
    reduction_in_4d: " ".join(REDUCTIONS),
    product_in_4d: "MatMul Gemm",
    window_in_4d: "Conv ConvTranspose MaxPool AveragePool LpPool",
    channelwise_in_4d: """BatchNormalization InstanceNormalization GroupNormalization LRN
        GlobalAveragePool GlobalMaxPool GlobalLpPool""",
    movement.reshape_in_4d: "Reshape Flatten",
    movement.transpose_in_4d: "Transpose",
    movement.slice_in_4d: "Slice",
    movement.tile_in_4d: "Tile",
    movement.expand_in_4d: "Expand",
    movement.pad_in_4d: "Pad",
    movement.gather_in_4d: "Gather",
    movement.elements_in_4d: "GatherElements ScatterElements",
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
            on_floats = any(is_float(value.dtype) for value in node.outputs)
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
    indexes = lift in (movement.gather_in_4d, movement.elements_in_4d)
    if indexes and required_input(node, 1).dtype != ir.DataType.INT32:
        return False
    data = node.inputs if lift in (_broadcasting, product_in_4d) else node.inputs[:1]
    return all(rank_of(value) == RANK for value in (*data, node.outputs[0]) if value is not None)
