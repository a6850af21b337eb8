"""Half precision as accelerators compute it, in operators that any runtime has."""

import onnx_ir as ir

from jst.graph.edit import Builder, graph_of
from jst.graph.nodes import HALVES, is_op, subgraphs
from jst.graph.passes.base import NodePass


class RoundAfterEachNode(NodePass):
    """Compute each fp16 or bf16 node in float32, and round its results to their own type.

    On a CPU, ONNX Runtime skips that rounding between fp16 nodes, which hides overflow, and it
    has few bf16 kernels. ONNX's reference evaluator accumulates sums in bf16, which loses them.
    Types come from `InferShapes`.
    """

    def rewrite(self, node: ir.Node) -> bool:
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        has_sequences = any(v.type and not isinstance(v.type, ir.TensorType) for v in values)
        if is_op(node, "Cast", "BitCast") or has_sequences or subgraphs(node):
            return False
        halves = [(i, v) for i, v in enumerate(node.inputs) if v is not None and v.dtype in HALVES]
        for index, value in halves:
            wide = ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)})
            graph_of(node).insert_before(node, wide)
            node.replace_input_with(index, wide.outputs[0])
        for value in node.outputs if halves else ():
            if value.dtype in HALVES:
                _round(node, value, value.dtype)
        return bool(halves)


def _round(node: ir.Node, value: ir.Value, dtype: ir.DataType) -> None:
    rounded = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(rounded, replace_graph_outputs=True)
    value.name, value.type, value.shape = f"{value.name}/float", None, None
    Builder(node).add(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[rounded]))
