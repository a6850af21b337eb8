"""What skl2onnx spells in ways that fixed shapes or fixed point cannot follow."""

from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder, splice
from jst.graph.nodes import input_at, is_op, made_by, required_input, static_shape, use_count
from jst.graph.passes.base import NodePass
from jst.tensors import Array

_COLUMN_FUNCTION = ("local_domain", "knn_imputer_column", "")
_ROWS, _TRAINING, _NEIGHBOURS = 1, 8, 9  # that function's inputs

_ELEMENTWISE = ("Identity", "Add", "Sub", "Mul", "Div", "Abs", "Pow", "Sqrt")
_SUMS = ("ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2")


class FixKnnImputer(NodePass):
    """KNNImputer with fixed shapes. Run it before functions are inlined.

    skl2onnx picks out the rows that have gaps, calls a local function for each column, and ends in
    a Compress. Here every cell gets its neighbours' mean, and keeps it only if it was missing.
    """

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


class BatchRowScans(NodePass):
    """Distances to the rows of a table, which skl2onnx finds by a Scan, for all rows at once.

    The body runs once, on every pair of a sample and a row, at opset 18 or later. Unrolled, a
    training set of thousands of rows would make as many copies of it.
    """

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Scan") or node.attributes.keys() != {"body", "num_scan_inputs"}:
            return False
        body, shapes = node.attributes["body"].as_graph(), list(map(static_shape, node.inputs))
        if [len(shape or ()) for shape in shapes] != [2, 2] or len(node.outputs) != 2:
            return False
        if node.attributes["num_scan_inputs"].as_int() != 1 or not _is_by_row(body):
            return False
        (samples, width), (rows, other_width) = (shape or () for shape in shapes)
        if width != other_width:
            return False
        builder, (x, table) = Builder(node), node.inputs
        lefts = builder.op("Tile", x, [rows, 1])
        rights = builder.op("Gather", table, np.repeat(np.arange(rows), samples))
        _, distances = splice(builder, body, [lefts, rights])
        result = builder.op("Reshape", distances, [rows, samples])
        builder.replace(x if use_count(node.outputs[0]) else None, result)
        return True


def _is_by_row(body: ir.Graph) -> bool:
    """Whether the state passes through, and the result is one number from each of its rows."""
    (state, row), (kept, result) = body.inputs, body.outputs
    ranks: dict[ir.Value | None, int] = {state: 2}
    for node in body:
        found = {ranks[value] for value in node.inputs if value in ranks}
        if len(found) != 1:
            return False
        if is_op(node, *_SUMS):
            axes = constant_of(input_at(node, 1))
            if axes is None or axes.tolist() != [1] or node.attributes.get_int("keepdims", 1):
                return False
            ranks[node.outputs[0]] = 1
            continue
        others = [v for v in node.inputs if v not in ranks and (v is not row or found != {2})]
        if not is_op(node, *_ELEMENTWISE) or any(static_shape(v) not in ((), (1,)) for v in others):
            return False
        ranks[node.outputs[0]] = found.pop()
    carrier = made_by(kept, "Identity")
    return carrier is not None and carrier.inputs[0] is state and ranks.get(result) == 1


def _sigmoid_shares(op: Any, u: Any, one: Any, axes: Any, classes: Any) -> Any:
    """Sigmoids of -u divided by their sum, or equal shares where that is 0."""
    p = op.Reciprocal(op.Exp(u) + one)
    total = op.ReduceSum(p, axes, _outputs=["total"])
    empty = op.Cast(op.Not(op.Cast(total)))
    return (p + empty) / (total + empty * classes)


class SigmoidSharesToSoftmax(NodePass):
    """An SGDClassifier's probabilities, as a Softmax of its sigmoids' logarithms.

    The shares are the same. But its scores reach hundreds, so their exponentials and the sum
    would span more than fixed point holds.
    """

    def rewrite(self, node: ir.Node) -> bool:
        of_sums = is_op(node, "Div") and all(made_by(x, "Add") for x in node.inputs)
        if not (found := of_sums and self.match(node, _sigmoid_shares)):
            return False
        u, shape = found["u"], static_shape(found["u"]) or ()
        if u.dtype is None or len(shape) != 2 or static_shape(found["total"]) != (shape[0], 1):
            return False
        for name, number in {"one": 1, "axes": 1, "classes": shape[1]}.items():
            if (given := constant_of(found[name])) is None or given.ravel().tolist() != [number]:
                return False
        b, limits = Builder(node), np.finfo(u.dtype.numpy())
        # In floats p is exactly 1 below `low`, and 0 above `high`. Those ties decide labels.
        low, high = np.log(limits.eps / 2), np.log(limits.max)
        vanishes = b.op("Cast", b.op("Greater", u, high), to=u.dtype)
        u = b.op("Add", b.op("Clip", u, low, high), b.op("Mul", vanishes, -low))
        scores = b.op("Neg", u)
        for reader in node.outputs[0].consumers():
            if is_op(reader, "ArgMax") and reader.attributes.get_int("axis", 0) in (1, -1):
                reader.replace_input_with(0, scores)
        b.replace(b.op("Softmax", b.op("Neg", b.op("Softplus", u)), axis=1))
        return True
