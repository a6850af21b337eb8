"""Normalization layers: BatchNormalization folded away, and LayerNormalization made whole."""

from collections.abc import Callable
from dataclasses import dataclass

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


_OPSET = 17


class FuseLayerNorm(NodePass):
    """Fuse the pattern over trailing axes, if nothing else reads its inner values.

    The opset rises to 17 if there is a match. Shapes come from `InferShapes`.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not any(map(_match, model.graph.all_nodes())):
            return ir.passes.PassResult(model, False)
        UpgradeOpset(_OPSET)(model)
        super().call(model)
        RemoveDeadCode()(model)
        return ir.passes.PassResult(model, True)

    def rewrite(self, node: ir.Node) -> bool:
        if (match := _match(node)) is None:
            return False
        builder = Builder(match.last)
        attributes = {"axis": -match.count, "epsilon": match.epsilon}
        builder.replace(builder.op("LayerNormalization", match.x, *match.affine, **attributes))
        return True


@dataclass(frozen=True)
class _Match:
    x: ir.Value
    count: int
    epsilon: float
    affine: list[Operand]
    last: ir.Node


def _match(div: ir.Node) -> _Match | None:
    if not is_op(div, "Div"):
        return None
    sub, sqrt = _before(div, 0, "Sub", readers=2), _before(div, 1, "Sqrt")
    add = _before(sqrt, 0, "Add")
    variance = _before(add, 0, "ReduceMean") or _before(add, 1, "ReduceMean")
    power, mean = _before(variance, 0, "Pow"), _before(sub, 1, "ReduceMean")
    if sub is None or add is None or variance is None or power is None or mean is None:
        return None
    x, count = required_input(sub, 0), _trailing_axes(mean)
    if mean.inputs[0] is not x or power.inputs[0] is not sub.outputs[0]:
        return None
    if not count or _trailing_axes(variance, x) != count:
        return None
    rank = count if x.shape is None else len(x.shape)
    epsilon = _scalar(_other(add, variance), rank)
    if epsilon is None or _scalar(power.inputs[1], rank) != 2:
        return None
    affine: list[Operand] = []
    last = div
    for op_type in ("Mul", "Add"):
        after = _after(last, op_type)
        operand = None if after is None else _per_element(_other(after, last), x, count)
        if after is None or operand is None:
            break
        affine.append(operand)
        last = after
    return _Match(x, count, epsilon, affine, last) if affine else None


def _before(node: ir.Node | None, index: int, op_type: str, readers: int = 1) -> ir.Node | None:
    value = None if node is None else node.inputs[index]
    return made_by(value, op_type) if value and use_count(value) == readers else None


def _after(node: ir.Node, op_type: str) -> ir.Node | None:
    value = node.outputs[0]
    if use_count(value) != 1 or value.is_graph_output():
        return None
    reader = value.consumers()[0]
    return reader if is_op(reader, op_type) and reader.graph is node.graph else None


def _other(node: ir.Node, producer: ir.Node) -> ir.Value:
    return required_input(node, int(node.inputs[0] is producer.outputs[0]))


def _scalar(value: ir.Value | None, rank: int) -> float | None:
    array = constant_of(value)
    return None if array is None or array.size != 1 or array.ndim > rank else float(array.item())


def _trailing_axes(mean: ir.Node, like: ir.Value | None = None) -> int:
    """How many axes a ReduceMean reduces, if it keeps them and they are the last; else 0."""
    shape = (like or required_input(mean, 0)).shape
    rank = None if shape is None else len(shape)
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
