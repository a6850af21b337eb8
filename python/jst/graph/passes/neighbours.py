"""scikit-learn's KNNImputer with fixed shapes.

skl2onnx picks out the rows that have gaps, and calls a local function for each column. Here
every cell gets its neighbours' mean, and keeps it only if it was missing.
"""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import is_op, required_input
from jst.graph.passes.base import NodePass
from jst.tensors import Array

_COLUMN_FUNCTION = ("local_domain", "knn_imputer_column", "")
_ROWS, _TRAINING, _NEIGHBOURS = 1, 8, 9  # that function's inputs


class FixKnnImputer(NodePass):
    """Replace the chain of calls, and the Compress that ends it, before functions are inlined."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Compress") or not (calls := _calls_before(node)):
            return False
        x, kept = required_input(calls[0], _ROWS), constant_of(node.inputs[1])
        training, k = (constant_of(calls[0].inputs[i]) for i in (_TRAINING, _NEIGHBOURS))
        if kept is None or training is None or k is None or len(calls) != training.shape[1]:
            return False
        b, columns = Builder(node), np.flatnonzero(kept)
        missing = b.op("IsNaN", x)
        filled = b.op("Where", missing, np.zeros((), training.dtype), x)
        distances, weights = _distances(b, filled, b.op("Not", missing), training)
        means = [_mean(b, distances, weights, training[:, c], int(k)) for c in columns]
        gaps, given = (b.op("Gather", each, columns, axis=1) for each in (missing, filled))
        b.replace(b.op("Where", gaps, b.op("Concat", *means, axis=1), given))
        return True


def _calls_before(node: ir.Node) -> list[ir.Node]:
    calls: list[ir.Node] = []
    call = required_input(node, 0).producer()
    while call is not None and call.op_identifier() == _COLUMN_FUNCTION and call not in calls:
        calls.insert(0, call)
        call = required_input(call, _ROWS).producer()
    return calls


def _distances(
    b: Builder, x: ir.Value, present: ir.Value, training: Array
) -> tuple[ir.Value, ir.Value]:
    """To each training row, the mean squared difference in the columns that both rows have.

    A row that shares no column comes last, and has weight 0 where the others have 1.
    """
    dtype, known = training.dtype, ~np.isnan(training.T)
    real = ir.DataType.from_numpy(dtype)
    centre = np.nansum(training, 0) / np.maximum(known.sum(1), 1).astype(dtype)
    rows = np.nan_to_num(training - centre).T
    flags = b.op("Cast", present, to=real)
    x = b.op("Mul", b.op("Sub", x, centre), flags)
    squares = b.op(
        "Sum",
        b.op("MatMul", b.op("Mul", x, x), known.astype(dtype)),
        b.op("MatMul", x, -2 * rows),
        b.op("MatMul", flags, rows**2),
    )
    shared = b.op("MatMul", b.op("Cast", present, to=ir.DataType.INT64), known.astype(np.int64))
    means = b.op("Div", squares, b.op("Cast", b.op("Max", shared, 1), to=real))
    beyond = b.op("Add", b.op("ReduceMax", means, [1]), np.array(np.mean(rows**2) or 1, dtype))
    comparable = b.op("Greater", shared, 0)
    return b.op("Where", comparable, means, beyond), b.op("Cast", comparable, to=real)


def _mean(b: Builder, distances: ir.Value, weights: ir.Value, column: Array, k: int) -> ir.Value:
    """The mean of the k nearest rows that have the column, or of all if none is comparable."""
    donors = np.flatnonzero(~np.isnan(column))
    distances, weights = (b.op("Gather", each, donors, axis=1) for each in (distances, weights))
    _, nearest = b.ops(2, "TopK", distances, [min(k, len(donors))], largest=0)
    weights, usual = b.op("GatherElements", weights, nearest, axis=1), column[donors].mean()
    values = b.op("Mul", b.op("Gather", column[donors] - usual, nearest), weights)
    count = b.op("Max", b.op("ReduceSum", weights, [1]), np.ones((), column.dtype))
    return b.op("Add", b.op("Div", b.op("ReduceSum", values, [1]), count), usual)
