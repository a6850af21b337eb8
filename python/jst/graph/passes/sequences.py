"""Sequences of a known length, which exporters use for lists, as plain tensors."""

from itertools import pairwise

import numpy as np
import onnx_ir as ir

from jst.graph import limits
from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import describe, input_at, is_op, made_by, required_input, static_shape
from jst.graph.passes.base import LeftAlone, NodePass

_Items = list[ir.Value | None]


class ResolveSequences(NodePass):
    """Read straight from the tensors that a sequence was made of, which leaves it dead."""

    def rewrite(self, node: ir.Node) -> bool:
        builder = Builder(node)
        result: ir.Value | None
        if is_op(node, "SplitToSequence"):
            result = builder.op("SequenceConstruct", *_split(builder))
        elif is_op(node, "SequenceAt"):
            result = _items(node.inputs[0])[_position(node.inputs[1])]
        elif is_op(node, "SequenceLength"):
            result = builder.value(len(_items(node.inputs[0])))
        elif is_op(node, "ConcatFromSequence"):
            items, axis = _items(node.inputs[0]), node.attributes["axis"].as_int()
            stacks = node.attributes.get_int("new_axis", 0)
            result = (
                builder.stack(items, axis) if stacks else builder.op("Concat", *items, axis=axis)
            )
        else:
            return False
        builder.replace(result)
        return True


def _position(value: ir.Value | None) -> int:
    position = constant_of(value)
    if position is None:
        raise LeftAlone("a position in its sequence depends on the input")
    return int(position.item())


def _items(sequence: ir.Value | None) -> _Items:
    edits: list[ir.Node] = []
    while edit := made_by(sequence, "SequenceInsert", "SequenceErase"):
        edits.append(edit)
        sequence = required_input(edit, 0)
    if (node := made_by(sequence, "SequenceConstruct", "SequenceEmpty")) is None:
        raise LeftAlone("the items of its sequence are not known in advance")
    items = list(node.inputs)
    for edit in reversed(edits):
        if edit.op_type == "SequenceErase":
            del items[_position(edit.inputs[1]) if input_at(edit, 1) else -1]
        else:
            items.insert(
                _position(edit.inputs[2]) if input_at(edit, 2) else len(items), edit.inputs[1]
            )
    return items


def _split(builder: Builder) -> _Items:
    node = builder.node
    x, axis, given = node.inputs[0], node.attributes.get_int("axis", 0), input_at(node, 1)
    shape, sizes = static_shape(x), np.array(1) if given is None else constant_of(given)
    if not shape or sizes is None or not shape[axis]:
        raise LeftAlone("the sizes of its pieces are not known in advance")
    ends = (
        np.cumsum(sizes).tolist()
        if sizes.ndim
        else range(sizes.item(), shape[axis] + sizes.item(), sizes.item())
    )
    limits.NODES.check(len(ends), f"Splitting by {describe(node)} would take")
    pieces = [builder.op("Slice", x, [a], [b], [axis]) for a, b in pairwise([0, *ends])]
    if given is None and not node.attributes.get_int("keepdims", 1):
        return [builder.op("Squeeze", piece, [axis]) for piece in pieces]
    return list(pieces)
