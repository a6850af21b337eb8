"""A Scan over the rows of a table, as skl2onnx writes distances, done for all rows at once."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import input_at, is_op, made_by, static_shape, use_count
from jst.graph.passes.base import NodePass
from jst.graph.splice import splice

_ELEMENTWISE = ("Identity", "Add", "Sub", "Mul", "Div", "Abs", "Pow", "Sqrt")
_SUMS = ("ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2")


class BatchRowScans(NodePass):
    """Run the body once, on every pair of a sample and a row, at opset 18 or later.

    Unrolled, a training set of thousands of rows would make as many copies of the body.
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
