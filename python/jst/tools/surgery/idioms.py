"""Exporters' idioms that a DLA cannot run as they are: 5D reshapes, rows by TopK, and LSTM."""

from dataclasses import dataclass

import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.nodes import describe, input_at, is_op, made_by, required_input, static_shape
from jst.graph.passes.base import Sweep, run_passes, why_left
from jst.graph.passes.cleanup import RemoveDeadCode
from jst.graph.passes.fold import FoldConstants, is_dequantize
from jst.graph.passes.recurrent import UnrollRecurrent
from jst.graph.traits import VIEWS
from jst.tensors import Shape
from jst.tools.surgery.floats import holds
from jst.tools.surgery.four_d import REDUCTIONS, OpsTo4d, reduce_4d, reduced_axes
from jst.tools.surgery.matmul import matmul_to_conv
from jst.tools.surgery.rewrite import Frame, Results, Rewrite, Writer, integers, quantized_axis

_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]
_BETWEEN = ("Clip", "QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class _Chain:
    """The nodes after a 5D Reshape of `source`, in order."""

    source: ir.Value
    shape: Shape
    nodes: list[ir.Node]


class Reshape5dTo4d(Rewrite):
    """Reshape → Reduce, and Reshape → Transpose → Reshape, as rank-4 branches and a Concat.

    Axis 0 must stay first and unreduced. Any other computation on a 5D Reshape is an error.
    """

    op_types = ("Reshape", *REDUCTIONS)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        reshapes = [node for node in model.graph if _is_5d_reshape(node)]
        result = super().call(model)
        for node in reshapes:
            for reader, _ in node.outputs[0].uses():
                if not is_op(reader, "Shape", "Size", *VIEWS):
                    raise ModelError(
                        f"{describe(node)} makes a 5D tensor for {describe(reader)}, "
                        "which has no rank-4 form.",
                        "With static shapes, a 5D Reshape may feed a Reduce over one axis but 0, "
                        "or a Transpose that keeps axis 0 and then a Reshape.",
                    )
        return result

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        chain, shape = _chain_to(node), static_shape(node.outputs[0])
        if chain is None or shape is None:
            return None
        batch, *item = chain.shape
        # Items lie along the channels, the one axis that the hardware concatenates.
        stack = write.reshape(chain.source, (1, batch, item[0] * item[1], item[2] * item[3]))
        branches = []
        for index in range(batch):
            branch = write.op("Slice", stack, [index], [index + 1], [1]) if batch > 1 else stack
            branch = write.reshape(branch, item)
            for step in chain.nodes:
                branch = _without_batch(write, step, branch)
            a, b, c, d = static_shape(branch) or item
            branches.append(write.reshape(branch, (1, 1, a * b, c * d)))
        joined = write.op("Concat", *branches, axis=1) if batch > 1 else branches[0]
        return [write.reshape(joined, shape)]


def _is_5d_reshape(node: ir.Node) -> bool:
    return is_op(node, "Reshape") and len(node.outputs[0].shape or ()) == 5


def _chain_to(last: ir.Node) -> _Chain | None:
    if len(required_input(last, 0).shape or ()) != 5:
        return None
    nodes, value = [], required_input(last, 0)
    while step := made_by(value, "Transpose", *_BETWEEN):
        nodes.append(step)
        value = required_input(step, 0)
    first, shape = value.producer(), static_shape(value)
    if first is None or shape is None or not _is_5d_reshape(first):
        return None
    if last.op_type != "Reshape":
        nodes.insert(0, last)
    if all(is_op(step, *_BETWEEN) for step in nodes) or not all(map(_spares_batch, nodes)):
        return None
    return _Chain(required_input(first, 0), shape, nodes[::-1])


def _spares_batch(node: ir.Node) -> bool:
    if node.op_type == "Transpose":
        return bool(node.attributes.get_ints("perm", [4])[0] == 0)
    if node.op_type in REDUCTIONS:
        axes = reduced_axes(node)
        return len(axes) == 1 and axes != [0]
    if node.op_type == "Clip":
        return True
    return quantized_axis(node) != 0 and not node.attributes.get_int("block_size")


def _without_batch(write: Writer, node: ir.Node, item: ir.Value) -> ir.Value:
    if node.op_type in REDUCTIONS:
        return reduce_4d(write, node, item, [axis - 1 for axis in reduced_axes(node)])
    if node.op_type == "Transpose":
        perm = [axis - 1 for axis in node.attributes["perm"].as_ints()[1:]]
        return write.like(node, item, perm=perm)[0]
    axis = None if node.op_type == "Clip" else quantized_axis(node)
    return write.like(node, item, axis=None if axis is None else axis - 1)[0]


class TopKToGather(Rewrite):
    """TopK([1,N]) → Cast → Reshape → Tile → GatherElements(axis 1) is a Gather on axis 1.

    TopK then runs on [1,N,1,1], and the indices are int32.
    """

    op_types = ("TopK", "GatherElements")

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        chains = ((node, _selector(node)) for node in model.graph.all_nodes())
        self._gathers = {node: topk for node, topk in chains if topk is not None}
        self._selectors = set(self._gathers.values())
        self._indices: dict[ir.Node, ir.Value] = {}

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        if node in self._gathers:
            return [write.op("Gather", node.inputs[0], self._indices[self._gathers[node]], axis=1)]
        if node not in self._selectors:
            return None
        frame = Frame.trailing(2)
        values, indices = write.like(node, frame.enter(write, required_input(node, 0)), axis=1)
        self._indices[node] = frame.leave(write, write.cast(indices, ir.DataType.INT32), [1])
        return [frame.leave(write, values), frame.leave(write, indices)]


def _selector(gather: ir.Node) -> ir.Node | None:
    """The TopK whose indices pick whole rows in this GatherElements."""
    if gather.domain or gather.op_type != "GatherElements":
        return None
    tile = made_by(gather.inputs[1], "Tile")
    view = tile and made_by(tile.inputs[0], "Reshape", "Unsqueeze")
    if tile is None or view is None:
        return None
    indices = required_input(view, 0)
    if cast := made_by(indices, "Cast"):
        narrowed, indices = indices.dtype, required_input(cast, 0)
        if narrowed is None or not holds(narrowed, indices):
            return None
    topk = made_by(indices, "TopK")
    if topk is None or indices.index() != 1 or topk.attributes.get_int("axis", -1) not in (1, -1):
        return None
    best, data = static_shape(indices), static_shape(gather.inputs[0])
    if best is None or data is None or len(best) != 2 or (best[0], data[0]) != (1, 1):
        return None
    whole_rows = (
        gather.attributes.get_int("axis", 0) in (1, 1 - len(data))
        and static_shape(view.outputs[0]) == (*best, *[1] * (len(data) - 2))
        and integers(tile.inputs[1]) == [1, 1, *data[2:]]
    )
    return topk if whole_rows and len(data) > 1 else None


class DecomposeLstm(ir.passes.InPlacePass):
    """Unroll each plain LSTM of static shape, in any direction. Any other LSTM is an error."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        before = set(model.graph.all_nodes())
        layers = [node for node in model.graph.all_nodes() if is_op(node, "LSTM")]
        if not layers:
            return ir.passes.PassResult(model, False)
        for node in layers:
            if found := _extras(node):
                raise _refusal(node, f"it has {' and '.join(found)}")
        fold = FoldConstants(keep=lambda node: node in before or is_dequantize(node))
        run_passes(model, [Sweep(fold, _UnrollLstm()), RemoveDeadCode()])
        for node in layers:
            if node.graph is not None:
                raise _refusal(node, why_left(node) or "it cannot be unrolled")
        run_passes(model, [matmul_to_conv().sparing(before), OpsTo4d().sparing(before)])
        return ir.passes.PassResult(model, True)


class _UnrollLstm(UnrollRecurrent):
    def rewrite(self, node: ir.Node) -> bool:
        return is_op(node, "LSTM") and super().rewrite(node)


def _extras(node: ir.Node) -> list[str]:
    attributes = node.attributes
    activations = [name.lower() for name in attributes.get_strings("activations", ())]
    present = {
        "layout=1": attributes.get_int("layout"),
        "sequence_lens": input_at(node, 4) is not None,
        "peepholes": input_at(node, 7) is not None,
        "clip": "clip" in attributes,
        "input_forget": attributes.get_int("input_forget"),
        "custom activations": activations not in ([], _ACTIVATIONS, 2 * _ACTIVATIONS),
        "activation_alpha": attributes.get_floats("activation_alpha"),
        "activation_beta": attributes.get_floats("activation_beta"),
    }
    return [name for name, found in present.items() if found]


def _refusal(node: ir.Node, reason: str) -> ModelError:
    return ModelError(
        f"{describe(node)} cannot be decomposed: {reason}.",
        "Export a plain LSTM with static shapes, or give the shapes with --input-shape.",
    )
