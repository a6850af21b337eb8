"""Moving data in FP32 instead of its own type, where nothing downstream can tell."""

import onnx_ir as ir

from jst.graph.nodes import is_op, required_input
from jst.graph.traits import MOVES
from jst.tools.surgery.rewrite import Results, Rewrite, Writer, dtype_of
from jst.tools.surgery.values import holds

_T = ir.DataType
_REACH = 256  # Keeps a long chain of moves from costing quadratic time.


class CastToFloat(Rewrite):
    """Retarget a Cast to FP32 if it changes no value and only moves and Casts follow.

    Anything else, such as indices, GroupQueryAttention or an output, needs the type it has.
    """

    op_types = ("Cast",)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        source, result = required_input(node, 0), node.outputs[0]
        target = dtype_of(result)
        if target == _T.FLOAT or not holds(target, source) or not _retype(result, source):
            return None
        return [write.op("Cast", source, to=int(_T.FLOAT))]


class FloatAfterUnsqueeze(Rewrite):
    """Cast the result of an int32 or int64 Unsqueeze to FP32, if only moves and Casts follow."""

    op_types = ("Unsqueeze",)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        result = node.outputs[0]
        if result.dtype not in (_T.INT32, _T.INT64) or all(
            map(_casts_to_float, result.consumers())
        ):
            return None
        if not _retype(result, result):
            return None
        return [write.cast(write.like(node)[0], _T.FLOAT)]


def _casts_to_float(node: ir.Node) -> bool:
    return is_op(node, "Cast") and node.outputs[0].dtype == _T.FLOAT


def _retype(start: ir.Value, content: ir.Value) -> bool:
    """Declare FP32 all that is moved from `start`, if every Cast at the end gives what it gave."""
    region = [start]
    for value in region:
        if value.is_graph_output() or len(region) > _REACH:
            return False
        for reader, index in value.uses():
            if is_op(reader, *MOVES) and index == 0:
                region.extend(reader.outputs)
            elif not (is_op(reader, "Cast") and _same_by_float(content, reader.outputs[0].dtype)):
                return False
    for value in region[1:]:
        value.type = ir.TensorType(_T.FLOAT)
    return True


def _same_by_float(content: ir.Value, target: ir.DataType | None) -> bool:
    """Whether casting to `target` by way of FP32 gives what casting directly does."""
    if target is None:
        return False
    if target in (_T.FLOAT16, _T.BOOL) and dtype_of(content).is_integer():
        return True  # Integers that FP32 rounds are infinite in fp16, and true.
    if target == _T.FLOAT:
        return True
    # An integer too large for the target wraps, but not by way of a float.
    by_value = target in (_T.FLOAT16, _T.BFLOAT16, _T.DOUBLE, _T.BOOL) or holds(target, content)
    return by_value and holds(_T.FLOAT, content)
