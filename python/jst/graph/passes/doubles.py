"""Double-precision models, computed in float32."""

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import array_of, set_constant
from jst.graph.nodes import all_values
from jst.tensors import Array

_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT


class DoubleToFloat(ir.passes.InPlacePass):
    """Turn every FP64 tensor into float32, inputs and outputs included. Inline functions first."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = False
        for graph in model.graphs():
            for node in graph:
                if node.domain == "" or node.op_type == "TreeEnsemble":
                    modified |= _narrow_attributes(node)
            for value in all_values(graph):
                if value.const_value is not None and value.const_value.dtype == _DOUBLE:
                    set_constant(value, _narrow(value.const_value, value.name))
                    modified = True
                elif value.dtype == _DOUBLE:
                    value.dtype = _FLOAT
                    modified = True
        return ir.passes.PassResult(model, modified)


def _narrow_attributes(node: ir.Node) -> bool:
    modified = False
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.as_tensor().dtype == _DOUBLE:
            narrowed = _narrow(attribute.as_tensor(), node.name)
            node.attributes[name] = ir.AttrTensor(name, ir.tensor(narrowed))
            modified = True
        elif (
            name in ("to", "dtype", "output_datatype", "stash_type") and attribute.value == _DOUBLE
        ):
            node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
            modified = True
    return modified


def _narrow(tensor: ir.TensorProtocol, name: str | None) -> Array:
    """Round to float32. Only the type's own extremes, which stand for no bound, may saturate."""
    wide, largest = array_of(tensor), np.finfo(np.float32).max
    if ((np.abs(wide) > largest) & (np.abs(wide) < np.finfo(np.float64).max)).any():
        raise ModelError(f"'{name}' has values too large for float32.", "Rescale the model.")
    return np.where(np.isinf(wide), wide, np.clip(wide, -largest, largest)).astype(np.float32)
