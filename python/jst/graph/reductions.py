"""How many terms a node adds up, or multiplies, for each of its results."""

import math
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import input_at
from jst.graph.traits import REDUCTIONS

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
