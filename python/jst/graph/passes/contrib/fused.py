"""The fused float operators of ONNX Runtime's transformer optimizer, and its distances."""

from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph.edit import Builder
from jst.graph.nodes import input_at
from jst.graph.passes.base import LeftAlone
from jst.graph.passes.contrib.registry import Input, as_float, expands, number, plus, shape_of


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
    placed = b.op("Gather", places, order or np.arange(length))
    summed = b.op("Add", b.op("Gather", words, ids), placed)
    summed = plus(b, summed, segments and b.op("Gather", segments, segment_ids))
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
        lengths = b.op("Reshape", mask, [batch, 1, 1, 1])
        return b.op("LessOrEqual", lengths, np.arange(length, dtype=np.int32))
    if len(shape) not in (2, 3):
        raise LeftAlone(f"its mask of shape {shape} is not supported")
    keys = b.op("Reshape", mask, [batch, 1, -1, length])
    return b.op("LessOrEqual", keys, np.array(0, np.int32))
