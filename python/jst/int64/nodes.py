"""The nodes of the int64 file: those of its inputs, its range checks and its primitives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from jst.data.values import is_float, is_text
from jst.encoding import Encoding
from jst.errors import ModelError
from jst.int64.container import ML_DOMAIN
from jst.int64.graph import Tensor
from jst.int64.primitive import NodeSpec, Primitive, ints
from jst_ops import DOMAIN

_DOMAINS = {"LabelEncoder": ML_DOMAIN}
_INPUT_TYPES = {
    *("bool", "bfloat16", "float16", "float32", "float64"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}

GUARD = NodeSpec("Gather", (ints(0),), {"axis": 0})
"""Follows Int64RangeCheck, whose result is the index: gives 0, or fails the run."""

TIED = NodeSpec("Transpose", (), {"perm": (1, 0)})
"""Of a large table that a lookup has read, it gives constant weights."""

PRODUCTS = ("Int64Conv", "Int64Gemm", "Int64MatMul")
"""The operators that can rescale their own result."""


def make_node(spec: NodeSpec, inputs: Sequence[str], output: str, name: str) -> onnx.NodeProto:
    """The node under these names."""
    domain = DOMAIN if spec.op_type.startswith("Int64") else _DOMAINS.get(spec.op_type)
    node = onnx.helper.make_node(spec.op_type, inputs, [output], name, domain=domain)
    for key, value in sorted(spec.attributes.items()):
        kind = onnx.AttributeProto.INTS if isinstance(value, tuple) else None
        node.attribute.append(onnx.helper.make_attribute(key, value, attr_type=kind))
    return node


def node_of(tensor: Tensor, divisor: int | None = None) -> NodeSpec:
    """The node that makes `tensor`; for a product, with the Rescale by `divisor` that follows."""
    assert isinstance(tensor.op, Primitive)
    spec = tensor.op.write(tensor.shape)
    if spec.op_type not in PRODUCTS:
        return spec
    attributes = {**spec.attributes, "rescale": int(divisor is not None)}
    return replace(spec, parameters=(ints(divisor or 1),), attributes=attributes)


def input_nodes(dtype: np.dtype[Any], encoding: Encoding) -> tuple[NodeSpec, ...]:
    """The nodes that encode an input: for numbers, a Cast that loses nothing, and a kernel."""
    if is_text(dtype):
        return (_word_node(encoding),)
    if dtype.name not in _INPUT_TYPES:
        raise ModelError(
            f"An int64 model cannot take inputs of type {dtype.name}.",
            "Export the model with float32 or integer inputs.",
        )
    if is_float(dtype) and not encoding.words:
        return NodeSpec("Cast", (), {"to": onnx.TensorProto.DOUBLE}), _real_node(encoding)
    if not encoding.is_plain:
        raise ValueError(f"an input of type {dtype.name} cannot have {encoding}")
    if dtype == np.uint64:
        op_type, wide = "Int64FromUnsigned", onnx.TensorProto.UINT64
    else:
        op_type, wide = "Int64FromInteger", onnx.TensorProto.INT64
    return NodeSpec("Cast", (), {"to": wide}), NodeSpec(op_type, (ints(encoding.broadcast_scale),))


def _real_node(encoding: Encoding) -> NodeSpec:
    if encoding.ordinal:
        return NodeSpec("Int64FromOrder", (), {"bits": encoding.ordinal})
    if encoding.is_plain:
        return NodeSpec("Int64FromReal", (ints(encoding.broadcast_scale),))
    fractions, exponents = np.frexp(np.array(encoding.broadcast_scale, np.float64))
    if (fractions != 0.5).any():
        raise ValueError("an input's scales are not powers of two")
    return NodeSpec("Int64FromColumns", (np.array(exponents - 1, np.int64),))


def _word_node(encoding: Encoding) -> NodeSpec:
    count = len(encoding.words)
    if len(set(encoding.words)) != max(count, 1):
        raise ValueError("an input of text needs words, each of them once")
    numbers = {"values_int64s": tuple(range(count)), "default_int64": count}
    return NodeSpec("LabelEncoder", (), {"keys_strings": list(encoding.words), **numbers})
