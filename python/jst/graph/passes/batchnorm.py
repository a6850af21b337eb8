"""BatchNormalization folded into the layer before it.

With k = scale / sqrt(var + epsilon), BN(W·x + b) = (k W)·x + k (b - mean) + bias.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder, remove
from jst.graph.nodes import input_at, is_op, made_by, required_input, use_count
from jst.graph.passes.base import NodePass
from jst.tensors import Array


def _conv(_: ir.Node, weight: Array, factor: Array) -> Array:
    return weight * factor.reshape(len(weight), *[1] * (weight.ndim - 1))


def _conv_transpose(layer: ir.Node, weight: Array, factor: Array) -> Array:
    groups = layer.attributes.get_int("group", 1)
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return (grouped * factor.reshape(groups, 1, weight.shape[1], 1)).reshape(weight.shape)


def _gemm(layer: ir.Node, weight: Array, factor: Array) -> Array:
    if layer.attributes.get_int("transB", 0):
        return _conv(layer, weight, factor)
    return weight * factor.reshape(1, weight.shape[1])


_SCALE_WEIGHT: dict[str, Callable[[ir.Node, Array, Array], Array]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
}


class FoldBatchNorm(NodePass):
    """Fold BatchNormalization into a Conv, ConvTranspose or Gemm that feeds nothing else."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "BatchNormalization") or not _is_inference(node):
            return False
        source = required_input(node, 0)
        layer = made_by(source, *_SCALE_WEIGHT)
        if layer is None or use_count(source) != 1:
            return False
        folded = _folded(layer, node)
        if folded is None:
            return False
        builder = Builder(node)
        weight = builder.constant(folded[0], f"{layer.name}/weight")
        bias = builder.constant(folded[1], f"{layer.name}/bias")
        attributes = {key: value for key, value in layer.attributes.items() if key != "beta"}
        fused = ir.node(layer.op_type, [layer.inputs[0], weight, bias], attributes, name=layer.name)
        builder.replace(builder.add(fused).outputs[0])
        remove(layer)
        return True


def _is_inference(node: ir.Node) -> bool:
    attributes = node.attributes
    per_channel = attributes.get_int("spatial", 1) == 1
    return per_channel and len(node.outputs) == 1 and not attributes.get_int("training_mode", 0)


def _folded(layer: ir.Node, norm: ir.Node) -> tuple[Array, Array] | None:
    """The layer's new weight and bias, unless one of their sources varies or they overflow."""
    offset = np.zeros(()) if input_at(layer, 2) is None else constant_of(layer.inputs[2])
    weight = constant_of(layer.inputs[1])
    found = [a.astype(np.float64) for a in map(constant_of, norm.inputs[1:]) if a is not None]
    if weight is None or offset is None or len(found) != 4:
        return None
    scale, bias, mean, variance = found
    offset = offset.astype(np.float64) * layer.attributes.get_float("beta", 1.0)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        new_weight = _SCALE_WEIGHT[layer.op_type](layer, weight, factor).astype(weight.dtype)
        new_bias = (factor * (offset - mean) + bias).astype(weight.dtype)
    finite = np.isfinite(new_weight).all() and np.isfinite(new_bias).all()
    return (new_weight, new_bias) if finite else None
