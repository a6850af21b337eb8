"""ONNX operators by what they do. Every tool that sorts operators asks this table."""

import math
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import input_at


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


UNARY = _ops("""Abs Acos Acosh Asin Asinh Atan Atanh Binarizer BitwiseNot Cast Ceil Celu Clip Cos
    Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not
    Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""")
"""Each result depends on one element of the first input; any other input is a scalar."""
COMPARISONS = _ops("Equal Greater GreaterOrEqual Less LessOrEqual")
LOGICAL = _ops("And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
SYMMETRIC = LOGICAL | _ops("Add Equal Max Mean Min Mul Sum")
"""The operands may come in any order."""
BROADCASTING = SYMMETRIC | COMPARISONS | _ops("BitShift Div Mod Pow PRelu Sub Where")
ELEMENTWISE = UNARY | BROADCASTING

RESHAPES = _ops("Flatten Reshape Squeeze Unsqueeze")
VIEWS = RESHAPES | {"Identity"}
"""They change a shape and nothing else."""
MOVES = VIEWS | _ops("Expand Gather GatherElements Slice Split Tile Transpose")
"""Every result is an element of the first input."""

PRODUCTS = _ops("Conv ConvTranspose Gemm MatMul")
AVERAGE_POOLS = _ops("AveragePool GlobalAveragePool")
MAX_POOLS = _ops("GlobalMaxPool MaxPool")
REDUCTIONS = _ops("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare""")

HEAVY = PRODUCTS | AVERAGE_POOLS | MAX_POOLS | {"Resize"}
"""Regions form around these."""
QUANTIZABLE = HEAVY | _ops("Add Mul Relu Sum")
NEVER_QUANTIZED = (MOVES | COMPARISONS | LOGICAL) | _ops("""Abs BitShift Cast Ceil Clip Compress
    Concat GatherND IsInf IsNaN NonZero Not OneHot Pad Range ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReverseSequence Scatter ScatterElements ScatterND Shape Sign TopK Unique
    Where""")
"""Their inputs never get Q/DQ. Tuning caches depend on this set, and on `SYMMETRIC`."""


Dims = Sequence[int | None]
_Lengths = Callable[[ir.Node, Sequence[Dims]], Dims]


def reduction_depth(node: ir.Node, observed: Mapping[str, Dims] | None = None) -> int | None:
    """The depth of a node's reduction; None if it has none, or if it depends on an unknown shape.

    `observed` has shapes by tensor name, which fill in for those that inference left open.
    """
    rule = _FACTORS.get(node.op_type) if node.domain == "" else None
    if rule is None:
        return None
    try:
        factors = rule(node, [_dims(value, observed or {}) for value in node.inputs])
    except IndexError:  # The rank is unknown.
        return None
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if known and len(known) == len(factors) else None


def reduced_axes(node: ir.Node, rank: int | None) -> Sequence[int] | None:
    """The axes of a Reduce node as written, with the default spelled out; None if unknown."""
    axes: Sequence[int] = node.attributes.get_ints("axes") or ()
    if (given := input_at(node, 1)) is not None:
        if (array := constant_of(given)) is None:
            return None
        axes = array.ravel().tolist()
    if axes or node.attributes.get_int("noop_with_empty_axes", 0) != 0:
        return axes
    return None if rank is None else range(rank)


def _dims(value: ir.Value | None, observed: Mapping[str, Dims]) -> Dims:
    if value is None:
        return ()
    declared = [dim if isinstance(dim, int) else None for dim in value.shape or ()]
    return observed.get(value.name or "", declared)


def _matmul(node: ir.Node, shapes: Sequence[Dims]) -> Dims:
    a, b = shapes[:2]
    a_axis = 0 if node.attributes.get_int("transA", 0) else -1
    b_axis = -1 if node.attributes.get_int("transB", 0) or len(b) == 1 else -2
    return [(a[a_axis] if a else None) or b[b_axis]]


def _attention(node: ir.Node, shapes: Sequence[Dims]) -> Dims:
    """The hidden size: a query is [batch, length, hidden] or [batch, heads, length, size]."""
    query = shapes[0]
    return [query[1], query[3]] if len(query) == 4 else [query[2]]


def _cumsum(node: ir.Node, shapes: Sequence[Dims]) -> Dims:
    axis = constant_of(node.inputs[1])
    return [] if axis is None else [shapes[0][axis.item()]]


def _reduce(node: ir.Node, shapes: Sequence[Dims]) -> Dims:
    return [shapes[0][axis] for axis in reduced_axes(node, len(shapes[0])) or ()]


_FACTORS: Mapping[str, _Lengths] = {
    "MatMul": _matmul,
    "Gemm": _matmul,
    "Conv": lambda _, shapes: shapes[1][1:],
    "Attention": _attention,
    "CumSum": _cumsum,
    "Mean": lambda _, shapes: [len(shapes)],
    **dict.fromkeys(REDUCTIONS - {"ReduceMax", "ReduceMin"}, _reduce),
}
