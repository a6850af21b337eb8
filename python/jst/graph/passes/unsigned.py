"""8-bit products on unsigned operands, which ONNX Runtime computes exactly on every processor.

On x86 without VNNI, it adds the products of an int8 operand in pairs, in 16 bits that saturate.
Adding 128 to an operand and to its zero point changes no result.
"""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import input_at, made_by
from jst.graph.passes.names import UniqueNames

_INT8, _UINT8 = ir.DataType.INT8, ir.DataType.UINT8
_SHIFT = 128

_FACTORS = {
    ("", "MatMulInteger"): ((0, 2), (1, 3)),
    ("", "ConvInteger"): ((0, 2), (1, 3)),
    ("", "QLinearMatMul"): ((0, 2), (3, 5)),
    ("", "QLinearConv"): ((0, 2), (3, 5)),
    ("com.microsoft", "QGemm"): ((0, 2), (3, 5)),
    ("com.microsoft", "MatMulIntegerToFloat"): ((0, 4), (1, 5)),
    ("com.microsoft", "DynamicQuantizeMatMul"): ((1, 3),),
    ("com.microsoft", "DynamicQuantizeLSTM"): ((1, 9), (2, 11)),
    ("com.microsoft", "QAttention"): ((0, 6), (1, 7)),
}
"""For each 8-bit factor, its place among the inputs and that of its zero point."""
_RESULT_ZERO_POINT = {"QLinearMatMul": 7, "QLinearConv": 7, "QGemm": 8}


class UnsignedProducts(ir.passes.InPlacePass):
    """Shift the int8 factors of each product to uint8, and an int8 result back."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        products = [n for n in model.graph.all_nodes() if (n.domain, n.op_type) in _FACTORS]
        modified = False
        for node in products:
            modified |= _rewrite(node)
        if modified:
            UniqueNames()(model)
        return ir.passes.PassResult(model, modified)


def _rewrite(node: ir.Node) -> bool:
    types = {places: _type_of(node, places) for places in _FACTORS[node.domain, node.op_type]}
    if _INT8 not in types.values() or not set(types.values()) <= {_INT8, _UINT8}:
        return False
    b, inputs = Builder(node), dict(enumerate(node.inputs))
    for places in (places for places, dtype in types.items() if dtype == _INT8):
        for place in places:
            inputs[place] = _shifted(b, inputs.get(place), _SHIFT, _UINT8)
    zero_point = _RESULT_ZERO_POINT.get(node.op_type)
    is_signed = zero_point is not None and _type_of(node, (zero_point,)) == _INT8
    if zero_point is not None and is_signed:
        inputs[zero_point] = _shifted(b, inputs[zero_point], _SHIFT, _UINT8)
    operands = [inputs.get(place) for place in range(max(inputs) + 1)]
    attributes, count = node.attributes.values(), len(node.outputs)
    product = b.add(ir.Node(node.domain, node.op_type, operands, attributes, num_outputs=count))
    product.name = node.name
    b.replace(*(_shifted(b, y, -_SHIFT, _INT8) if is_signed else y for y in product.outputs))
    return True


def _type_of(node: ir.Node, places: tuple[int, ...]) -> ir.DataType | None:
    """The type that these inputs share, if any of them shows it."""
    for value in filter(None, (input_at(node, place) for place in places)):
        if made_by(value, "DynamicQuantizeLinear"):
            return _UINT8
        if value.dtype is not None:
            return value.dtype
    return None


def _shifted(b: Builder, x: ir.Value | None, shift: int, dtype: ir.DataType) -> ir.Value:
    """x + shift in another type. A zero point that is left out is 0."""
    known = np.array(0) if x is None else constant_of(x)
    if known is not None:
        return b.constant(np.asarray(known.astype(np.int16) + shift, dtype.numpy()))
    wide = b.op("Cast", x, to=int(ir.DataType.INT32))
    return b.op("Cast", b.op("Add", wide, np.array(shift, np.int32)), to=int(dtype))
