"""Reductions and transposes of a 5D Reshape, done in rank 4 on each item of the batch."""

from dataclasses import dataclass

import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.nodes import describe, is_op, made_by, required_input, static_shape
from jst.graph.traits import VIEWS
from jst.tensors import Shape
from jst.tools.surgery.layout import quantized_axis
from jst.tools.surgery.passes.reduce import REDUCTIONS, reduce_4d, reduced_axes
from jst.tools.surgery.rewrite import Results, Rewrite, Writer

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
