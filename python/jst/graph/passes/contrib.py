"""ONNX Runtime's own operators (`com.microsoft`), spelled out in standard ones.

They are what its transformer optimizer fuses, and what `quantize_static` and `quantize_dynamic`
write.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph.edit import Builder
from jst.graph.nodes import input_at, required_input, static_shape, use_count
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.recurrent import QUANTIZES_OPERANDS
from jst.tensors import Array

Input = ir.Value | None
Expansion = Callable[..., ir.Value | list[ir.Value]]
"""Takes a builder, the node's inputs in order and its attributes by name; gives its outputs."""

EXPANSIONS: dict[str, Expansion] = {}


def expands(*op_types: str) -> Callable[[Expansion], Expansion]:
    """Register the expansion of these operators."""

    def register(expansion: Expansion) -> Expansion:
        EXPANSIONS.update(dict.fromkeys(op_types, expansion))
        return expansion

    return register


def shape_of(value: Input) -> tuple[int, ...]:
    """The shape of an input, without which its node stays as it is."""
    shape = static_shape(value)
    if shape is None:
        raise LeftAlone("the shape of its input is not known")
    return shape


def as_float(b: Builder, x: Input) -> ir.Value:
    """x as float32."""
    return b.op("Cast", x, to=int(ir.DataType.FLOAT))


def plus(b: Builder, x: ir.Value, addend: Input) -> ir.Value:
    """x with an optional addend."""
    return x if addend is None else b.op("Add", x, addend)


def number(value: Any) -> Array:
    """A float32 constant."""
    return np.asarray(value, np.float32)


class ExpandContrib(NodePass):
    """Expand each such node that has an expansion, at opset 21 or later."""

    def rewrite(self, node: ir.Node) -> bool:
        if node.domain != "com.microsoft" or node.op_type not in EXPANSIONS:
            return False
        expansion, builder = EXPANSIONS[node.op_type], Builder(node)
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        try:
            inspect.signature(expansion).bind(builder, *node.inputs, **attributes)
        except TypeError as error:
            raise LeftAlone(f"its inputs and attributes are not supported: {error}") from error
        made = expansion(builder, *node.inputs, **attributes)
        results = made if isinstance(made, list) else [made]
        for output in node.outputs[len(results) :]:
            if use_count(output):
                raise LeftAlone(f"its output '{output.name}' is not supported")
        builder.replace(*results)
        return True


@expands("CDist")
def _distances(b: Builder, x: Input, y: Input, *, metric: str = "sqeuclidean") -> ir.Value:
    if metric not in ("euclidean", "sqeuclidean"):
        raise LeftAlone(f"its metric '{metric}' is not supported")
    squares = b.op("ReduceSumSquare", b.op("Sub", b.op("Unsqueeze", x, [1]), y), [2], keepdims=0)
    return b.op("Sqrt", squares) if metric == "euclidean" else squares


@expands("BiasGelu", "FastGelu")
def _gelu(b: Builder, x: ir.Value, bias: Input = None) -> ir.Value:
    approximate = "tanh" if b.node.op_type == "FastGelu" else "none"
    return b.op("Gelu", plus(b, x, bias), approximate=approximate)


@expands("SkipLayerNormalization")
def _skip_norm(
    b: Builder,
    x: ir.Value,
    skip: Input,
    gain: Input,
    shift: Input = None,
    bias: Input = None,
    *,
    epsilon: float = 1e-12,
) -> list[ir.Value]:
    summed = plus(b, plus(b, x, skip), bias)
    return [*b.ops(3, "LayerNormalization", summed, gain, shift, epsilon=epsilon), summed]


@expands("EmbedLayerNormalization")
def embedding(
    b: Builder, *inputs: Input, epsilon: float = 1e-12, mask_index_type: int = 1
) -> list[ir.Value]:
    """The normalized sum of three embeddings, each sequence's length, and that sum."""
    ids, segment_ids, words, places, segments, gain, shift, mask, order = (*inputs, None, None)[:9]
    batch, length = shape_of(ids)

    def rows(table: Input, index: Input) -> ir.Value:  # Unlike Gather, it takes no negative index.
        return b.op("Gather", table, index and b.checked(index, 0, 2**31 - 1))

    summed = b.op("Add", rows(words, ids), rows(places, order or b.value(np.arange(length))))
    summed = plus(b, summed, segments and rows(segments, segment_ids))
    if mask is None:
        lengths = b.constant(np.zeros(batch, np.int32))
    else:
        ones = b.op("Cast", b.op("Equal", mask, np.array(1, np.int32)), to=int(ir.DataType.INT32))
        lengths = b.op("ReduceSum", ones, [1], keepdims=0)
    return [b.op("LayerNormalization", summed, gain, shift, epsilon=epsilon), lengths, summed]


@expands("Attention")
def _attention(
    b: Builder,
    x: Input,
    weights: Input,
    bias: Input = None,
    mask: Input = None,
    past: Input = None,
    **attributes: Any,
) -> ir.Value:
    return attend(b, plus(b, b.op("MatMul", x, weights), bias), mask, past, **attributes)


def attend(
    b: Builder,
    projected: ir.Value,
    mask: Input,
    past: Input,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    **others: Any,
) -> ir.Value:
    """Self-attention over queries, keys and values that lie side by side."""
    if past is not None or any(others.values()):
        raise LeftAlone("it is only supported with equal widths, and no past or rotation")
    batch, length, _ = shape_of(input_at(b.node, 0))
    width = shape_of(input_at(b.node, 1))[1] // (3 * num_heads)
    heads = b.op("Reshape", projected, [batch, length, 3, num_heads, width])
    queries, keys, values = (
        b.op("Transpose", b.op("Gather", heads, part, axis=2), perm=order)
        for part, order in enumerate([(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
    )
    scores = b.op("Mul", b.op("MatMul", queries, keys), number(scale or width**-0.5))
    if mask is not None:
        hidden = as_float(b, _hidden(b, mask, batch, length))
        scores = b.op("Add", scores, b.op("Mul", hidden, number(mask_filter_value)))
    if unidirectional:
        future = number(max(2 * mask_filter_value, float(np.finfo(np.float32).min)))
        scores = b.op("Where", np.tri(length, dtype=bool), scores, future)
    mixed = b.op("MatMul", b.op("Softmax", scores), values)
    return b.op("Reshape", b.op("Transpose", mixed, perm=[0, 2, 1, 3]), [batch, length, -1])


def _hidden(b: Builder, mask: ir.Value, batch: int, length: int) -> ir.Value:
    """Which keys a mask hides. It gives each sequence's length, or is positive at open keys."""
    shape = shape_of(mask)
    if shape == (batch,):
        lengths = b.op("Reshape", b.checked(mask, 0, 2**31 - 1), [batch, 1, 1, 1])
        return b.op("LessOrEqual", lengths, np.arange(length, dtype=np.int32))
    if len(shape) not in (2, 3):
        raise LeftAlone(f"its mask of shape {shape} is not supported")
    keys = b.op("Reshape", mask, [batch, 1, -1, length])
    return b.op("LessOrEqual", keys, np.array(0, np.int32))


@expands("QLinearAdd", "QLinearMul")
def _binary(b: Builder, *inputs: Input) -> ir.Value:
    y = b.op(_plain(b), _real(b, *inputs[:3]), _real(b, *inputs[3:6]))
    return _levels(b, y, inputs[0], *inputs[6:])


@expands("QLinearSigmoid", "QLinearLeakyRelu")
def _unary(b: Builder, *inputs: Input, **attributes: Any) -> ir.Value:
    """A lookup among the results of all 256 levels, as in the runtime."""
    signed = required_input(b.node, 0).dtype == ir.DataType.INT8
    every = b.constant((np.arange(256) - 128 * signed).astype(np.int8 if signed else np.uint8))
    table = _levels(
        b, b.op(_plain(b), _real(b, every, *inputs[1:3]), **attributes), every, *inputs[3:]
    )
    return b.op("Gather", table, b.op("Add", _wide(b, inputs[0]), 128 * signed))


@expands("QLinearAveragePool", "QLinearGlobalAveragePool")
def _pool(b: Builder, *inputs: Input, channels_last: int = 0, **attributes: Any) -> ir.Value:
    x, last = _real(b, *inputs[:3]), len(shape_of(inputs[0])) - 1
    if channels_last:
        x = b.op("Transpose", x, perm=[0, last, *range(1, last)])
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        spatial = shape_of(inputs[0])[1:-1] if channels_last else shape_of(inputs[0])[2:]
        attributes = _with_whole_windows(np.array(spatial), attributes)
    y = _levels(b, b.op(_plain(b), x, **attributes), inputs[0], *inputs[3:])
    return b.op("Transpose", y, perm=[0, *range(2, last + 1), 1]) if channels_last else y


def _with_whole_windows(sizes: Array, attributes: dict[str, Any]) -> dict[str, Any]:
    """`ceil_mode` as more padding: unlike AveragePool, this pool counts what overhangs the pads."""
    if attributes.get("auto_pad", "").startswith("SAME"):
        return attributes
    kernel, strides = np.array(attributes["kernel_shape"]), np.array(attributes.get("strides", 1))
    before, after = np.reshape(attributes.get("pads", [0] * 2 * len(sizes)), (2, -1))
    last = -((kernel - sizes - before - after) // strides) * strides
    last -= strides * (last >= sizes + before)  # No window starts in the padding at the end.
    pads = np.append(before, np.maximum(last + kernel - sizes - before, 0)).tolist()
    return attributes | {"auto_pad": "NOTSET", "ceil_mode": 0, "pads": pads}


@expands("QLinearSoftmax")
def _softmax(b: Builder, *inputs: Input, opset: int, axis: int | None = None) -> ir.Value:
    """Exponentials are looked up by the distance to the top level: a fitted table is too coarse."""
    x = _wide(b, inputs[0])
    if opset < 13:
        x, axis = b.op("Flatten", x, axis=1 if axis is None else axis), 1
    axes = [-1 if axis is None else axis]
    table = b.op("Exp", b.op("Mul", number(-np.arange(256)), inputs[1]))
    powers = b.op("Gather", table, b.op("Max", b.op("Sub", b.op("ReduceMax", x, axes), x), 0))
    shares = b.op("Div", powers, b.op("ReduceSum", powers, axes))
    y = b.op("Reshape", shares, shape_of(inputs[0]))
    # The runtime multiplies by a whole number of levels, where it should divide by the scale.
    scale = b.op("Reciprocal", b.op("Floor", b.op("Reciprocal", inputs[3])))
    return _levels(b, y, inputs[0], scale, *inputs[4:])


@expands("QLinearConcat")
def _concat(b: Builder, scale: Input, zero: Input, *inputs: Input, axis: int) -> ir.Value:
    parts = [inputs[start : start + 3] for start in range(0, len(inputs), 3)]
    rescaled = [_levels(b, _real(b, *part), part[0], scale, zero) for part in parts]
    return b.op("Concat", *rescaled, axis=axis)


@expands("QLinearWhere")
def _where(b: Builder, condition: Input, *inputs: Input) -> ir.Value:
    sides = [_levels(b, _real(b, *x), x[0], *inputs[6:]) for x in (inputs[:3], inputs[3:6])]
    return b.op("Where", condition, *sides)


@expands("QGemm")
def _gemm(
    b: Builder, *inputs: Input, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> ir.Value:
    x, x_scale, x_zero, w, w_scale, w_zero, bias, y_scale, y_zero = (*inputs, *[None] * 3)[:9]
    left = b.op("Transpose", x) if transA else x
    right = b.op("Transpose", w) if transB else w
    sums = plus(b, b.op("MatMulInteger", left, right, x_zero, w_zero), bias)
    unit = b.op("Mul", b.op("Mul", x_scale, number(alpha)), w_scale)
    y = b.op("Mul", as_float(b, sums), unit)
    return y if y_scale is None else _levels(b, y, x, y_scale, y_zero)


@expands("MatMulIntegerToFloat")
def _product(
    b: Builder,
    x: Input,
    w: Input,
    x_scale: Input,
    w_scale: Input,
    x_zero: Input = None,
    w_zero: Input = None,
    bias: Input = None,
) -> ir.Value:
    sums = as_float(b, b.op("MatMulInteger", x, w, x_zero, w_zero))
    return plus(b, b.op("Mul", sums, b.op("Mul", x_scale, w_scale)), bias)


@expands("DynamicQuantizeMatMul")
def _dynamic_product(b: Builder, x: Input, w: Input, w_scale: Input, *rest: Input) -> Any:
    levels, scale, zero = b.ops(3, "DynamicQuantizeLinear", x)
    return _product(b, levels, w, scale, w_scale, zero, *rest)


@expands("DynamicQuantizeLSTM")
def _dynamic_lstm(b: Builder, *inputs: Input, **attributes: Any) -> list[ir.Value]:
    def weights(levels: Input, scale: Input, zero: Input) -> ir.Value:
        scale, zero = (b.op("Reshape", as_float(b, each), [0, 1, -1]) for each in (scale, zero))
        reals = b.op("Mul", b.op("Sub", as_float(b, levels), zero), scale)
        return b.op("Transpose", reals, perm=[0, 2, 1])

    w, r = weights(inputs[1], *inputs[8:10]), weights(inputs[2], *inputs[10:12])
    outputs = b.ops(3, "LSTM", inputs[0], w, r, *inputs[3:8], **attributes)
    b.nodes[-1].meta[QUANTIZES_OPERANDS] = True
    return outputs


@expands("QAttention")
def _quantized_attention(b: Builder, *inputs: Input, **attributes: Any) -> ir.Value:
    x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, past = (*inputs, *[None] * 4)[:9]
    projected: Any = _product(b, x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return attend(b, projected, mask, past, **attributes)


@expands("QEmbedLayerNormalization")
def _quantized_embedding(b: Builder, *inputs: Input, **attributes: Any) -> Any:
    parts = zip(inputs[2:7], inputs[8:13], inputs[13:18], strict=True)
    reals = [part[0] and _real(b, *part) for part in parts]
    return embedding(b, *inputs[:2], *reals, inputs[7], **attributes)


def _plain(b: Builder) -> str:
    return b.node.op_type.removeprefix("QLinear")


def _wide(b: Builder, levels: Input) -> ir.Value:
    return b.op("Cast", levels, to=int(ir.DataType.INT64))


def _real(b: Builder, levels: Input, scale: Input, zero: Input = None) -> ir.Value:
    return b.op("DequantizeLinear", levels, scale, zero)


def _levels(b: Builder, x: ir.Value, like: Input, scale: Input, zero: Input = None) -> ir.Value:
    """x quantized, to the type of `like` if there is no zero point."""
    if zero is None and like is not None and like.dtype is not None:
        return b.op("QuantizeLinear", x, scale, output_dtype=int(like.dtype))
    return b.op("QuantizeLinear", x, scale, zero)
