"""Integers and booleans as floats, where no result can tell: Cast, Where, Not and Greater.

Each rewrite rests on what is certain about a tensor's values, whatever the model's input.
"""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import holds_floats, is_op, made_by, required_input, static_shape
from jst.graph.passes.base import LeftAlone
from jst.graph.passes.casts import exact_range, is_lossless
from jst.graph.passes.nonfinite import finite_tensors
from jst.graph.traits import MOVES
from jst.tools.surgery.options import SurgeryOptions
from jst.tools.surgery.rewrite import Results, Rewrite, Writer, dims_of, dtype_of, rewrites

_T = ir.DataType
_MULTIPLIABLE = (_T.FLOAT, _T.FLOAT16, _T.DOUBLE, _T.INT32, _T.INT64)
_REACH, _LOOK_BACK = 256, 32  # These keep a long chain of moves from costing quadratic time.


@rewrites("Cast")
def cast_to_float(write: Writer, node: ir.Node) -> Results:
    """Retarget a Cast to FP32 if it changes no value and only moves and Casts follow.

    Anything else, such as indices, GroupQueryAttention or an output, needs the type it has.
    """
    source, result = required_input(node, 0), node.outputs[0]
    target = dtype_of(result)
    if target == _T.FLOAT or not holds(target, source) or not _retype(result, source):
        return None
    return [write.op("Cast", source, to=int(_T.FLOAT))]


@rewrites("Unsqueeze")
def float_after_unsqueeze(write: Writer, node: ir.Node) -> Results:
    """Cast the result of an int32 or int64 Unsqueeze to FP32, if only moves and Casts follow."""
    result = node.outputs[0]
    if result.dtype not in (_T.INT32, _T.INT64) or all(map(_casts_to_float, result.consumers())):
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


class WhereToMul(Rewrite):
    """Where(c, x, 0) = x·c and Where(c, 0, x) = x·(1 − c), if x is finite: ∞·0 is NaN."""

    op_types = ("Where",)

    def __init__(self, options: SurgeryOptions) -> None:
        self.finite_inputs = options.finite_inputs

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        nodes = [node for node in model.graph if is_op(node, "Where")]
        finite = finite_tensors(model, finite_inputs=self.finite_inputs) if nodes else set()
        self._safe = {node for node in nodes if finite.issuperset(node.inputs)}

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        condition, kept, zeros = (required_input(node, index) for index in range(3))
        inverted = not _is_zero(zeros)
        if inverted:
            kept, zeros = zeros, kept
        dtype = dtype_of(kept)
        if not _is_zero(zeros) or dtype not in _MULTIPLIABLE:
            return None
        if node not in self._safe:
            raise LeftAlone("it may hide an infinity or a NaN, which a product would not")
        mask = write.cast(condition, dtype)
        if inverted:
            mask = write.op("Sub", write.number(1, dtype), mask)
        product = write.op("Mul", kept, mask)
        have, need = dims_of(product), dims_of(zeros)
        pairs = zip(reversed(have), reversed(need), strict=False)
        widens = len(need) > len(have) or any(size not in (1, dim) for dim, size in pairs)
        return [write.op("Add", product, zeros) if widens else product]


def _is_zero(value: ir.Value) -> bool:
    data = constant_of(value)
    return data is not None and value.dtype != _T.STRING and not data.any()


@rewrites("Not")
def not_to_sub(write: Writer, node: ir.Node) -> Results:
    """Not(Cast(x)) = 1 − Clip(x, 0, 1) for x of 0 and 1; any other x first passes its Cast."""
    flags = required_input(node, 0)
    cast = made_by(flags, "Cast")
    if cast is None:
        return None
    source = required_input(cast, 0)
    ones = write.cast(source if holds(_T.BOOL, source) else flags, _T.FLOAT)
    zero, one = write.number(0, _T.FLOAT), write.number(1, _T.FLOAT)
    negated = write.op("Sub", one, write.op("Clip", ones, zero, one))
    for reader, index in node.outputs[0].uses():
        if is_op(reader, "Cast") and reader.outputs[0].dtype in _MULTIPLIABLE:
            reader.replace_input_with(index, negated)
    return [write.cast(negated, _T.BOOL)]


@rewrites("Greater")
def greater_in_float(write: Writer, node: ir.Node) -> Results:
    """Compare in FP32 where rounding cannot make unequal operands equal."""
    left, right = required_input(node, 0), required_input(node, 1)
    dtype = dtype_of(left)
    if dtype == _T.FLOAT:
        return None
    if not _order_survives(left, right):
        if dtype != _T.DOUBLE:
            raise LeftAlone("FP32 cannot tell all its integers apart")
        # The difference of two doubles is zero only if they are equal.
        left, right = write.op("Sign", write.op("Sub", left, right)), write.number(0, dtype)
    return [write.op("Greater", write.cast(left, _T.FLOAT), write.cast(right, _T.FLOAT))]


def _order_survives(left: ir.Value, right: ir.Value) -> bool:
    if left is right or (holds(_T.FLOAT, left) and holds(_T.FLOAT, right)):
        return True
    # Rounding keeps an integer from 2^24 up at 2^24 or more, so one small side is enough.
    a, b = _integer_range(left), _integer_range(right)
    return a is not None and b is not None and min(max(map(abs, each)) for each in (a, b)) < 2**24


def _integer_range(value: ir.Value) -> tuple[int, int] | None:
    """Bounds on a tensor, if it holds whole numbers only."""
    value = _origin(value)
    data, node = constant_of(value), value.producer()
    if data is not None and data.size and data.dtype.kind in "biuf":
        integral = data.dtype.kind != "f" or (
            np.isfinite(data).all() and (data == data.round()).all()
        )
        return (int(data.min()), int(data.max())) if integral else None
    if node and (is_op(node, "ArgMax", "ArgMin") or (is_op(node, "TopK") and value.index() == 1)):
        axis = node.attributes.get_int("axis", -1 if node.op_type == "TopK" else 0)
        if shape := static_shape(node.inputs[0]):
            return 0, shape[axis] - 1
    return None if value.dtype is None or holds_floats(value) else exact_range(value.dtype)


def holds(dtype: ir.DataType, value: ir.Value) -> bool:
    """Whether every element of a tensor is exact in `dtype`."""
    value = _origin(value)
    if is_lossless(value.dtype, dtype):
        return True
    found, room = _integer_range(value), exact_range(dtype)
    if found is not None and room is not None:
        return room[0] <= found[0] and found[1] <= room[1]
    data = constant_of(value)
    if data is None or data.dtype.kind != "f" or not dtype.is_floating_point():
        return False
    with np.errstate(over="ignore"):
        return bool((data.astype(dtype.numpy()).astype(data.dtype) == data).all())


def _origin(value: ir.Value) -> ir.Value:
    """An earlier tensor that has all the elements of this one."""
    for _ in range(_LOOK_BACK):
        if (node := made_by(value, "Cast", *MOVES)) is None:
            break
        source = required_input(node, 0)
        if not is_lossless(source.dtype, value.dtype):
            break
        value = source
    return value
