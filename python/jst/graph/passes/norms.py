"""Normalization layers: BatchNormalization folded away, and LayerNormalization made whole."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder, Operand, remove
from jst.graph.nodes import input_at, is_op, made_by, required_input, static_shape, use_count
from jst.graph.passes.base import NodePass
from jst.graph.passes.cleanup import RemoveDeadCode
from jst.graph.passes.opset import UpgradeOpset
from jst.graph.traits import reduced_axes
from jst.tensors import Array

_Call = tuple[list[Operand], dict[str, Any]]
"""The operands and attributes of a new node."""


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
    """Fold BatchNormalization into a Conv, ConvTranspose or Gemm that feeds nothing else.

    With k = scale / sqrt(var + epsilon), BN(W·x + b) = (k W)·x + k (b - mean) + bias.
    """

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


def _layer_norm(op: Any, x: Any, two: Any, epsilon: Any, scale: Any) -> Any:
    """What exporters write before opset 17, in which the axes are an attribute or an input."""
    centred = x - op.ReduceMean(x, _allow_other_inputs=True, _outputs=["mean"])
    variance = op.ReduceMean(op.Pow(centred, two), _allow_other_inputs=True, _outputs=["variance"])
    return centred / op.Sqrt(variance + epsilon) * scale


def _biased(op: Any, x: Any, scale: Any, bias: Any) -> Any:
    return op.LayerNormalization(x, scale, _outputs=["normalized"]) + bias


class FuseLayerNorm(NodePass):
    """Make one node of a layer norm over trailing axes, if nothing else reads its inner values.

    The opset rises to 17 if there is a match. Shapes come from `InferShapes`.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self.begin(model)
        if not any(map(self._spelled_out, model.graph.all_nodes())):
            return ir.passes.PassResult(model, False)
        UpgradeOpset(17)(model)
        self._fused: dict[ir.Value | None, dict[str, Any]] = {}
        super().call(model)
        RemoveDeadCode()(model)
        return ir.passes.PassResult(model, True)

    def rewrite(self, node: ir.Node) -> bool:
        if (found := self._spelled_out(node) or self._with_bias(node)) is None:
            return False
        builder, (operands, attributes) = Builder(node), found
        result = builder.op("LayerNormalization", *operands, **attributes)
        self._fused[result] = attributes
        builder.replace(result)
        return True

    def _spelled_out(self, node: ir.Node) -> _Call | None:
        scales_quotient = is_op(node, "Mul") and any(made_by(x, "Div") for x in node.inputs)
        if not (found := scales_quotient and self.match(node, _layer_norm, private=True)):
            return None
        x = found["x"]
        count, other = (_trailing_axes(found[name], x) for name in ("mean", "variance"))
        rank = count if x.shape is None else len(x.shape)
        epsilon, power = (_scalar(found[name], rank) for name in ("epsilon", "two"))
        if not count or count != other or epsilon is None or power != 2:
            return None
        scale = _per_element(found["scale"], x, count)
        return None if scale is None else ([x, scale], {"axis": -count, "epsilon": epsilon})

    def _with_bias(self, node: ir.Node) -> _Call | None:
        follows = is_op(node, "Add") and not self._fused.keys().isdisjoint(node.inputs)
        found = follows and self.match(node, _biased, private=True)
        if not found or (attributes := self._fused.get(found["normalized"])) is None:
            return None
        bias = _per_element(found["bias"], found["x"], -attributes["axis"])
        return None if bias is None else ([found["x"], found["scale"], bias], attributes)


def _scalar(value: ir.Value | None, rank: int) -> float | None:
    array = constant_of(value)
    return None if array is None or array.size != 1 or array.ndim > rank else float(array.item())


def _trailing_axes(reduced: ir.Value, x: ir.Value) -> int:
    """How many axes of x a mean is taken over, if it keeps them and they are the last; else 0."""
    mean, rank = reduced.producer(), None if x.shape is None else len(x.shape)
    assert mean is not None
    axes = reduced_axes(mean, rank) or ()
    from_end = sorted(axis - (rank or 0) if axis >= 0 else axis for axis in axes)
    keeps = mean.attributes.get_int("keepdims", 1) != 0
    trailing = from_end == list(range(-len(axes), 0)) and keeps
    return len(axes) if trailing else 0


def _per_element(value: ir.Value, x: ir.Value, count: int) -> Operand:
    """A scale or bias in the shape of the normalised axes, or None if it has another."""
    shape = static_shape(value)
    if shape is None or len(shape) > (count if x.shape is None else len(x.shape)):
        return None
    dims = (None,) * count if x.shape is None else x.shape.dims[-count:]
    own = (1,) * (count - len(shape)) + shape
    known = [dim if isinstance(dim, int) else None for dim in dims]
    wanted = tuple(
        dim or (size if size > 1 else 0) for dim, size in zip(known, own[-count:], strict=True)
    )
    if shape == wanted:
        return value
    array = constant_of(value)
    spreads = all(size in (1, dim) for size, dim in zip(own[-count:], wanted, strict=True))
    if array is None or 0 in wanted or not spreads or any(size != 1 for size in own[:-count]):
        return None
    return np.broadcast_to(array.reshape(own[-count:]), wanted).copy()
