"""Half- and double-precision models, computed in float32. Inline functions first."""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import array_of, set_constant
from jst.graph.nodes import HALVES, all_values
from jst.graph.passes.names import UniqueNames
from jst.tensors import Array

_Types = tuple[ir.DataType, ...]

_FLOAT = ir.DataType.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "stash_type")


class HalfToFloat(ir.passes.InPlacePass):
    """Turn every fp16 and bf16 tensor into float32, outputs included.

    Inputs keep their names and declared types: a Cast follows each one of half precision.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        main = model.graph
        inputs = dict.fromkeys(value for value in main.inputs if value.const_value is None)
        modified = _retype(model, HALVES, spared=inputs)
        for value in inputs:
            if value.dtype in HALVES and value.uses():
                _cast_input(main, value)
                modified = True
        if modified:
            UniqueNames()(model)
        return ir.passes.PassResult(model, modified)


class DoubleToFloat(ir.passes.InPlacePass):
    """Turn every FP64 tensor into float32, inputs and outputs included."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        return ir.passes.PassResult(model, _retype(model, (ir.DataType.DOUBLE,)))


def _retype(model: ir.Model, types: _Types, spared: Container[ir.Value] = ()) -> bool:
    modified = False
    for graph in model.graphs():
        for node in graph:
            if node.domain == "" or node.op_type == "TreeEnsemble":
                modified |= _retype_attributes(node, types)
        for value in all_values(graph):
            if value.const_value is not None and value.const_value.dtype in types:
                set_constant(value, _as_float32(value.const_value, value.name))
                modified = True
            elif value.dtype in types and value not in spared:
                value.dtype = _FLOAT
                modified = True
    return modified


def _retype_attributes(node: ir.Node, types: _Types) -> bool:
    new = []
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR and attribute.as_tensor().dtype in types:
            array = _as_float32(attribute.as_tensor(), node.name)
            new.append(ir.AttrTensor(name, ir.tensor(array)))
        elif name in _TYPE_ATTRIBUTES and attribute.value in types:
            new.append(ir.AttrInt64(name, int(_FLOAT)))
    node.attributes.update({attribute.name: attribute for attribute in new})
    return bool(new)


def _as_float32(tensor: ir.TensorProtocol, name: str | None) -> Array:
    """Of doubles, only the type's own extremes, which stand for no bound, may saturate."""
    array, largest = array_of(tensor), np.finfo(np.float32).max
    if array.dtype == np.float64:
        if ((np.abs(array) > largest) & (np.abs(array) < np.finfo(np.float64).max)).any():
            raise ModelError(f"'{name}' has values too large for float32.", "Rescale the model.")
        array = np.where(np.isinf(array), array, np.clip(array, -largest, largest))
    return array.astype(np.float32)


def _cast_input(graph: ir.Graph, value: ir.Value) -> None:
    readers = value.uses()
    name = f"{value.name}/float"
    widened = ir.Value(name=name, type=ir.TensorType(_FLOAT), shape=value.shape)
    cast = ir.node("Cast", [value], {"to": int(_FLOAT)}, outputs=[widened], name=name)
    graph.insert_before(graph[0], cast)
    for reader, index in readers:
        reader.replace_input_with(index, widened)
