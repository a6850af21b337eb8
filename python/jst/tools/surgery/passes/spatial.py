"""Operators on [N,C,...] in rank 4: the new axes go last, so the channels stay axis 1."""

import onnx_ir as ir

from jst.graph.nodes import required_input, use_count
from jst.graph.passes.base import LeftAlone
from jst.tools.surgery.layout import Frame
from jst.tools.surgery.rewrite import Results, Rewrite, Writer, rank_of

# What each list of a window's attributes holds for an axis of length 1.
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


class InstanceNormTo4d(Rewrite):
    """Normalise [N,C,D] as [N,C,D,1]."""

    op_types = ("InstanceNormalization",)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        return channelwise_in_4d(write, node) if rank_of(required_input(node, 0)) == 3 else None


def channelwise_in_4d(write: Writer, node: ir.Node) -> Results:
    """A normalisation or a global pool."""
    if len(node.outputs) > 1:
        raise LeftAlone("it is in training mode")
    return Frame.trailing(rank_of(required_input(node, 0))).wrap(write, node, 1)


def window_in_4d(write: Writer, node: ir.Node) -> Results:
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
