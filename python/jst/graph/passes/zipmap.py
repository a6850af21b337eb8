"""scikit-learn's list of dictionaries, as the tensor behind it."""

import onnx_ir as ir

from jst.graph.edit import Builder
from jst.graph.nodes import required_input
from jst.graph.passes.base import NodePass


class DropZipMap(NodePass):
    """Replace ZipMap with its input tensor, under ZipMap's output name."""

    def rewrite(self, node: ir.Node) -> bool:
        if (node.domain, node.op_type) != ("ai.onnx.ml", "ZipMap"):
            return False
        scores, result = required_input(node, 0), node.outputs[0]
        labels = node.attributes.get_ints("classlabels_int64s") or node.attributes.get_strings(
            "classlabels_strings", ()
        )
        result.type = ir.TensorType(ir.DataType.FLOAT)
        result.shape = scores.shape or ir.Shape([None, len(labels)])
        self.model.opset_imports.setdefault("", 18)
        Builder(node).replace(scores)
        return True
