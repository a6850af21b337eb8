"""Reductions and rankings."""

from collections.abc import Callable, Sequence

import numpy as np

from jst.quantize.algebra import function, reshape
from jst.quantize.lowering.compare import absolute, arg_max, top_k
from jst.quantize.lowering.integers import divide_truncating
from jst.quantize.lowering.layout import axes_of, axis_of, largest, mean, product, total
from jst.quantize.lowering.registry import Node, lowers
from jst.quantize.lowering.softmax import before_squashing, log_sum_exp
from jst.quantize.real import UnsupportedError, Value, lift
from jst.tensors import Array

Reduction = Callable[[Value, Sequence[int]], Value]

_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: total(absolute(x), axes),
    "ReduceL2": lambda x, axes: function(np.sqrt, total(x * x, axes)),
    "ReduceLogSum": lambda x, axes: function(np.log, total(x, axes)),
    "ReduceLogSumExp": log_sum_exp,
    "ReduceMax": largest,
    "ReduceMean": mean,
    "ReduceMin": lambda x, axes: -largest(-x, axes),
    "ReduceProd": product,
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


@lowers(*_REDUCTIONS)
def _reduce(
    x: Value,
    axes: Array | None = None,
    *,
    node: Node,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = [] if axes is None else axes_of(axes.flat, x.rank)
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(x.rank))
    reduction = _REDUCTIONS[node.onnx.op_type]
    if reduction is mean and node.output_type().is_integer():
        reduction = _truncated_mean
    return _keep(reduction(x, chosen), chosen, keepdims)


@lowers("ArgMax")
def _arg_max(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    axis = axis_of(axis, x.rank)
    x, _ = before_squashing(x, axis)
    return _keep(arg_max(x, axis, last=bool(select_last_index)), [axis], keepdims)


@lowers("ArgMin")
def _arg_min(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    x, _ = before_squashing(x, axis_of(axis, x.rank))
    return _arg_max(-x, axis=axis, keepdims=keepdims, select_last_index=select_last_index)


@lowers("TopK", note="always sorted; the cost grows with k", ignores=["sorted"])
def _top_k(x: Value, k: Array, *, axis: int = -1, largest: int = 1) -> tuple[Value, Value]:
    axis = axis_of(axis, x.rank)
    if not 0 < k.item() <= x.shape[axis]:
        raise UnsupportedError(f"it cannot take {k.item()} of {x.shape[axis]} elements")
    x, squash = before_squashing(x, axis)
    values, indices = top_k(x if largest else -x, k.item(), axis)
    return squash(values if largest else -values), indices


def _truncated_mean(x: Value, axes: Sequence[int]) -> Value:
    summed = total(x, axes)
    return divide_truncating(summed, lift(x.size // summed.size))


def _keep(x: Value, axes: Sequence[int], keepdims: int) -> Value:
    return x if keepdims else reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])
