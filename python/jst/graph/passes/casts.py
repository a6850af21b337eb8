"""Element types: Casts that change no value, and other precisions as float32."""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import array_of, set_constant
from jst.graph.edit import Builder, UniqueNames, cast_input, remove
from jst.graph.nodes import HALVES, all_values, is_op, made_by, required_input, use_count
from jst.graph.passes.base import NodePass
from jst.tensors import Array

_T = ir.DataType
_FLOATS = (*HALVES, _T.FLOAT, _T.DOUBLE)
_INTEGERS = (_T.BOOL, *(dtype for dtype in _T if dtype.is_integer() and dtype.bitwidth >= 8))
_Types = tuple[ir.DataType, ...]
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "stash_type")


def exact_range(dtype: ir.DataType) -> tuple[int, int] | None:
    """The whole numbers that a type holds without a gap."""
    if dtype in _FLOATS:
        return -(2 << dtype.mantissa_bitwidth), 2 << dtype.mantissa_bitwidth
    if dtype.is_integer():
        return int(dtype.min), int(dtype.max)
    return (0, 1) if dtype == _T.BOOL else None


def is_lossless(source: ir.DataType | None, target: ir.DataType | None) -> bool:
    """Whether `target` holds every value of `source` exactly."""
    if source in _FLOATS and target in _FLOATS:
        keeps_digits = source.mantissa_bitwidth <= target.mantissa_bitwidth
        return bool(keeps_digits and source.exponent_bitwidth <= target.exponent_bitwidth)
    if source in _INTEGERS and target in (*_INTEGERS, *_FLOATS):
        own, room = exact_range(source), exact_range(target)
        return bool(own and room and room[0] <= own[0] and own[1] <= room[1])
    return source is not None and source == target


class CleanCasts(NodePass):
    """Skip the lossless first Cast of a chain, and drop a Cast to the type a value already has.

    CastLike becomes Cast. A Cast that produces a graph output stays. Types come from `InferShapes`.
    """

    def rewrite(self, node: ir.Node) -> bool:
        spelled = is_op(node, "CastLike") and _spell_as_cast(node)
        if not is_op(node, "Cast"):
            return False
        target = ir.DataType(node.attributes["to"].as_int())
        shortened = _skip_lossless(node, target)
        source = required_input(node, 0)
        if source.dtype != target or node.outputs[0].is_graph_output():
            return spelled or shortened
        Builder(node).replace(source)
        return True


def _spell_as_cast(node: ir.Node) -> bool:
    target = required_input(node, 1).dtype
    if target is not None:
        node.op_type = "Cast"
        node.attributes.add(ir.AttrInt64("to", int(target)))
        node.resize_inputs(1)
    return target is not None


def _skip_lossless(node: ir.Node, target: ir.DataType) -> bool:
    middle = required_input(node, 0)
    if (first := made_by(middle, "Cast")) is None:
        return False
    source, through = required_input(first, 0), ir.DataType(first.attributes["to"].as_int())
    if not is_lossless(source.dtype, through) or not (target in _FLOATS or target in _INTEGERS):
        return False
    # An integer too large for the target wraps, but not by way of a float.
    by_float = source.dtype in _INTEGERS and through in _FLOATS and target in _INTEGERS
    if by_float and not is_lossless(source.dtype, target):
        return False
    node.replace_input_with(0, source)
    if not use_count(middle):
        remove(first)
    return True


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
                cast_input(main, value, _T.FLOAT)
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
                value.dtype = _T.FLOAT
                modified = True
    return modified


def _retype_attributes(node: ir.Node, types: _Types) -> bool:
    new = []
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR and attribute.as_tensor().dtype in types:
            array = _as_float32(attribute.as_tensor(), node.name)
            new.append(ir.AttrTensor(name, ir.tensor(array)))
        elif name in _TYPE_ATTRIBUTES and attribute.value in types:
            new.append(ir.AttrInt64(name, int(_T.FLOAT)))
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
