"""Cast clean-up that never changes a value."""

import onnx_ir as ir

from jst.graph.edit import Builder, remove
from jst.graph.nodes import is_op, made_by, required_input, use_count
from jst.graph.passes.base import NodePass

_T = ir.DataType
# The bits of significand and of exponent.
_FLOATS = {_T.BFLOAT16: (8, 8), _T.FLOAT16: (11, 5), _T.FLOAT: (24, 8), _T.DOUBLE: (53, 11)}
_INTEGERS = {
    _T.BOOL: (0, 1),
    **{t: (0, 2**t.bitwidth - 1) for t in (_T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64)},
    **{
        t: (-(2 ** (t.bitwidth - 1)), 2 ** (t.bitwidth - 1) - 1)
        for t in (_T.INT8, _T.INT16, _T.INT32, _T.INT64)
    },
}


def is_lossless(source: ir.DataType | None, target: ir.DataType | None) -> bool:
    """Whether `target` holds every value of `source` exactly."""
    if source is None or target is None:
        return False
    if source in _INTEGERS:
        low, high = _INTEGERS[source]
        if target in _INTEGERS:
            return bool(_INTEGERS[target][0] <= low and high <= _INTEGERS[target][1])
        return target in _FLOATS and bool(max(-low, high) <= 2 ** _FLOATS[target][0])
    if source in _FLOATS and target in _FLOATS:
        return all(a <= b for a, b in zip(_FLOATS[source], _FLOATS[target], strict=True))
    return source == target


class CleanCasts(NodePass):
    """Skip the lossless first Cast of a chain, and drop a Cast to the type a value already has.

    CastLike becomes Cast. A Cast that produces a graph output stays. Types come from `InferShapes`.
    """

    def rewrite(self, node: ir.Node) -> bool:
        spelled = is_op(node, "CastLike") and _spell_as_cast(node)
        if not is_op(node, "Cast"):
            return False
        target = ir.DataType(node.attributes["to"].as_int())
        shortened = _skip_lossless(node, target)
        source = required_input(node, 0)
        if source.dtype != target or node.outputs[0].is_graph_output():
            return spelled or shortened
        Builder(node).replace(source)
        return True


def _spell_as_cast(node: ir.Node) -> bool:
    target = required_input(node, 1).dtype
    if target is not None:
        node.op_type = "Cast"
        node.attributes.add(ir.AttrInt64("to", int(target)))
        node.resize_inputs(1)
    return target is not None


def _skip_lossless(node: ir.Node, target: ir.DataType) -> bool:
    middle = required_input(node, 0)
    if (first := made_by(middle, "Cast")) is None:
        return False
    source, through = required_input(first, 0), ir.DataType(first.attributes["to"].as_int())
    if not is_lossless(source.dtype, through) or not (target in _FLOATS or target in _INTEGERS):
        return False
    # An integer too large for the target wraps, but not by way of a float.
    by_float = source.dtype in _INTEGERS and through in _FLOATS and target in _INTEGERS
    if by_float and not is_lossless(source.dtype, target):
        return False
    node.replace_input_with(0, source)
    if not use_count(middle):
        remove(first)
    return True
