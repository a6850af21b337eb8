"""Half-precision models, computed in float32."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import array_of, set_constant
from jst.graph.nodes import HALVES, all_values
from jst.graph.passes.names import UniqueNames

_FLOAT = ir.DataType.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "stash_type")


class HalfToFloat(ir.passes.InPlacePass):
    """Turn every fp16 and bf16 tensor into float32, outputs included. Inline functions first.

    Inputs keep their names and declared types: a Cast follows each one of half precision.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        main, modified = model.graph, False
        inputs = dict.fromkeys(value for value in main.inputs if value.const_value is None)
        for graph in model.graphs():
            for node in graph:
                modified |= _widen_attributes(node)
            for value in all_values(graph):
                modified |= value not in inputs and _widen(value)
        for value in inputs:
            if value.dtype in HALVES and value.uses():
                _cast_input(main, value)
                modified = True
        if modified:
            UniqueNames()(model)
        return ir.passes.PassResult(model, modified)


def _widen(value: ir.Value) -> bool:
    if value.const_value is not None and value.const_value.dtype in HALVES:
        set_constant(value, array_of(value.const_value).astype(np.float32))
    elif value.dtype in HALVES:
        value.dtype = _FLOAT
    else:
        return False
    return True


def _widen_attributes(node: ir.Node) -> bool:
    modified = False
    for name, attribute in list(node.attributes.items()):
        if node.domain != "":
            break
        if attribute.type == ir.AttributeType.TENSOR and attribute.as_tensor().dtype in HALVES:
            widened = array_of(attribute.as_tensor()).astype(np.float32)
            node.attributes[name] = ir.AttrTensor(name, ir.tensor(widened))
            modified = True
        elif name in _TYPE_ATTRIBUTES and attribute.value in HALVES:
            node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
            modified = True
    return modified


def _cast_input(graph: ir.Graph, value: ir.Value) -> None:
    readers = value.uses()
    name = f"{value.name}/float"
    widened = ir.Value(name=name, type=ir.TensorType(_FLOAT), shape=value.shape)
    cast = ir.node("Cast", [value], {"to": int(_FLOAT)}, outputs=[widened], name=name)
    graph.insert_before(graph[0], cast)
    for reader, index in readers:
        reader.replace_input_with(index, widened)
