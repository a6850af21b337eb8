"""Squeeze and Unsqueeze, which the hardware lacks, kept to the model's boundary."""

import onnx_ir as ir

from jst.graph.nodes import input_at, made_by, required_input
from jst.graph.traits import RESHAPES, VIEWS
from jst.tools.surgery.layout import RANK, Frame
from jst.tools.surgery.rewrite import Results, Rewrite, Writer, dims_of, integers, rank_of


class SqueezePairToReshape(Rewrite):
    """Squeeze → Unsqueeze, each on one constant axis, as one Reshape."""

    op_types = ("Unsqueeze",)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        squeeze = made_by(node.inputs[0], "Squeeze")
        if squeeze is None or any(
            len(integers(input_at(n, 1)) or ()) != 1 for n in (squeeze, node)
        ):
            return None
        return [write.reshape(required_input(squeeze, 0), dims_of(node.outputs[0]))]


class InnerSqueezeToReshape(Rewrite):
    """Each Squeeze and Unsqueeze as a Reshape, unless it reads an input or writes an output."""

    op_types = ("Squeeze", "Unsqueeze")

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        source, result, axes = required_input(node, 0), node.outputs[0], input_at(node, 1)
        if source.is_graph_input() or result.is_graph_output():
            return None
        if axes is not None and integers(axes) is None:
            return None
        return [write.reshape(source, dims_of(result))]


class TidyBoundary(Rewrite):
    """One Unsqueeze takes each low-rank input to rank 4, and one reshape makes each output."""

    op_types = tuple(VIEWS)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        source, result = required_input(node, 0), node.outputs[0]
        if result.is_graph_output():
            last = made_by(source, *RESHAPES) if node.op_type == "Identity" else None
            return write.like(last) if last else None
        if not source.is_graph_input() or not rank_of(source) < rank_of(result) == RANK:
            return None
        lifted, dims = Frame.around(source).enter(write, source), dims_of(result)
        return [lifted if dims_of(lifted) == dims else write.reshape(lifted, dims)]
