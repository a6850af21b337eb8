"""Clean-up of chains of Reshape, Flatten, Squeeze and Unsqueeze."""

import onnx_ir as ir

from jst.graph.edit import Builder, remove
from jst.graph.nodes import is_op, made_by, required_input, static_shape, use_count
from jst.graph.passes.base import NodePass
from jst.graph.traits import RESHAPES


class CollapseReshapes(NodePass):
    """Make one Reshape of a chain, or none if it ends in the shape that it began with.

    Only chains with static shapes at both ends change, and graph outputs keep a producer.
    """

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, *RESHAPES):
            return False
        middle = required_input(node, 0)
        shape, first = static_shape(node.outputs[0]), made_by(middle, *RESHAPES)
        source = required_input(first or node, 0)
        if shape is None or 0 in shape:
            return False
        builder = Builder(node)
        same = [value for value in (source, middle) if static_shape(value) == shape]
        if same and not node.outputs[0].is_graph_output():
            builder.replace(same[0])
        elif first is not None and static_shape(source) is not None:
            merged = ir.node("Reshape", [source, builder.value(shape)], name=node.name)
            builder.replace(builder.add(merged).outputs[0])
        else:
            return False
        if first is not None and not use_count(middle):
            remove(first)
        return True
