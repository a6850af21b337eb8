"""Where, Not and Greater as float arithmetic."""

import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import is_op, made_by, required_input
from jst.graph.passes.base import LeftAlone
from jst.tools.surgery.finite import finite_tensors
from jst.tools.surgery.rewrite import Results, Rewrite, Writer, dims_of, dtype_of
from jst.tools.surgery.values import holds, integer_range

_T = ir.DataType
_MULTIPLIABLE = (_T.FLOAT, _T.FLOAT16, _T.DOUBLE, _T.INT32, _T.INT64)


class WhereToMul(Rewrite):
    """Where(c, x, 0) = x·c and Where(c, 0, x) = x·(1 − c), if x is finite: ∞·0 is NaN."""

    op_types = ("Where",)

    def __init__(self, *, finite_inputs: bool = True) -> None:
        self.finite_inputs = finite_inputs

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


class NotToSub(Rewrite):
    """Not(Cast(x)) = 1 − Clip(x, 0, 1) for x of 0 and 1; any other x first passes its Cast."""

    op_types = ("Not",)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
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


class GreaterInFloat(Rewrite):
    """Compare in FP32 where rounding cannot make unequal operands equal."""

    op_types = ("Greater",)

    def replacement(self, write: Writer, node: ir.Node) -> Results:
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
    a, b = integer_range(left), integer_range(right)
    return a is not None and b is not None and min(max(map(abs, each)) for each in (a, b)) < 2**24
