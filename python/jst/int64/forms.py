"""How each primitive looks as an ONNX node, in both directions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from jst.data.values import is_float, is_text
from jst.encoding import Encoding
from jst.errors import ModelError
from jst.int64 import movement, ops
from jst.int64.container import ML_DOMAIN
from jst.int64.graph import Op, Tensor
from jst.int64.interval import INT64, Interval
from jst.tensors import Ints
from jst_ops import DOMAIN
from jst_ops.attributes import integers, read_window
from jst_ops.window import Window

Attributes = Mapping[str, Any]

_DOMAINS = {"LabelEncoder": ML_DOMAIN}
_INPUT_TYPES = {
    *("bool", "bfloat16", "float16", "float32", "float64"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}


@dataclass(frozen=True, eq=False)
class Form:
    """A node without its names. `parameters` are the initializers that follow its operands."""

    op_type: str
    parameters: tuple[Ints, ...] = ()
    attributes: Attributes = field(default_factory=dict)

    def node(self, inputs: Sequence[str], output: str, name: str) -> onnx.NodeProto:
        """The node under these names."""
        domain = DOMAIN if self.op_type.startswith("Int64") else _DOMAINS.get(self.op_type)
        node = onnx.helper.make_node(self.op_type, inputs, [output], name, domain=domain)
        for key, value in sorted(self.attributes.items()):
            kind = onnx.AttributeProto.INTS if isinstance(value, tuple) else None
            node.attribute.append(onnx.helper.make_attribute(key, value, attr_type=kind))
        return node


def _ints(*values: int) -> Ints:
    return np.array(values, np.int64)


GUARD = Form("Gather", (_ints(0),), {"axis": 0})
"""Follows Int64RangeCheck, whose result is the index: gives 0, or fails the run."""

PRODUCTS = ("Int64Conv", "Int64Gemm", "Int64MatMul")
"""The operators that can rescale their own result."""


def form_of(tensor: Tensor, divisor: int | None = None) -> Form:
    """The node that makes `tensor`; for a product, with the Rescale by `divisor` that follows."""
    assert tensor.op is not None
    form = _WRITERS[type(tensor.op)](tensor.op, tensor)
    if form.op_type not in PRODUCTS:
        return form
    attributes = {**form.attributes, "rescale": int(divisor is not None)}
    return replace(form, parameters=(_ints(divisor or 1),), attributes=attributes)


def input_forms(dtype: np.dtype[Any], encoding: Encoding) -> tuple[Form, ...]:
    """The nodes that encode an input: for numbers, a Cast that loses nothing, and a kernel."""
    if is_text(dtype):
        return (_word_form(encoding),)
    if dtype.name not in _INPUT_TYPES:
        raise ModelError(
            f"An int64 model cannot take inputs of type {dtype.name}.",
            "Export the model with float32 or integer inputs.",
        )
    if is_float(dtype) and not encoding.words:
        return Form("Cast", (), {"to": onnx.TensorProto.DOUBLE}), _real_form(encoding)
    if not encoding.is_plain:
        raise ValueError(f"an input of type {dtype.name} cannot have {encoding}")
    if dtype == np.uint64:
        op_type, wide = "Int64FromUnsigned", onnx.TensorProto.UINT64
    else:
        op_type, wide = "Int64FromInteger", onnx.TensorProto.INT64
    return Form("Cast", (), {"to": wide}), Form(op_type, (_ints(encoding.broadcast_scale),))


def _real_form(encoding: Encoding) -> Form:
    if encoding.ordinal:
        return Form("Int64FromOrder", (), {"bits": encoding.ordinal})
    if encoding.is_plain:
        return Form("Int64FromReal", (_ints(encoding.broadcast_scale),))
    fractions, exponents = np.frexp(np.array(encoding.broadcast_scale, np.float64))
    if (fractions != 0.5).any():
        raise ValueError("an input's scales are not powers of two")
    return Form("Int64FromColumns", (np.array(exponents - 1, np.int64),))


def _word_form(encoding: Encoding) -> Form:
    count = len(encoding.words)
    if len(set(encoding.words)) != max(count, 1):
        raise ValueError("an input of text needs words, each of them once")
    numbers = {"values_int64s": tuple(range(count)), "default_int64": count}
    return Form("LabelEncoder", (), {"keys_strings": list(encoding.words), **numbers})


def _window_attributes(window: Window) -> dict[str, str]:
    lists = {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "pads": window.pads,
        "dilations": window.dilations,
    }
    return {name: ",".join(map(str, values)) for name, values in lists.items()}


def _window(attributes: Attributes) -> Window:
    keys = ("kernel_shape", "strides", "pads", "dilations")
    kernel, strides, pads, dilations = (attributes[key].decode() for key in keys)
    return read_window(integers(kernel), strides, pads, dilations)


def _conv(op: ops.Conv, _: Tensor) -> Form:
    attributes = {**_window_attributes(op.window), "auto_pad": "NOTSET", "group": op.group}
    return Form("Int64Conv", (), attributes)


def _matmul(_: ops.MatMul, tensor: Tensor) -> Form:
    if len(tensor.shape) > 2:
        return Form("Int64MatMul")
    return Form("Int64Gemm", (), {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0})


def _range_check(op: ops.RangeCheck, _: Tensor) -> Form:
    bounds = op.bounds & INT64
    return Form("Int64RangeCheck", (_ints(bounds.low, bounds.high),))


_WRITERS: dict[type, Callable[[Any, Tensor], Form]] = {
    ops.Add: lambda op, _: Form("Add"),
    ops.Mul: lambda op, _: Form("Mul"),
    ops.Max: lambda op, _: Form("Int64Max"),
    ops.Between: lambda op, _: Form("Int64Between", (op.positions,)),
    ops.Relu: lambda op, _: Form("Int64Relu"),
    ops.Rescale: lambda op, _: Form("Int64Rescale", (_ints(op.divisor),)),
    ops.Divide: lambda op, _: Form("Int64Divide"),
    ops.RangeCheck: _range_check,
    ops.Lookup: lambda op, _: Form("Int64Lookup"),
    ops.Piecewise: lambda op, _: Form("Int64Piecewise", (op.edges, op.values, op.slopes)),
    ops.MaxPool: lambda op, _: Form("Int64MaxPool", (), _window_attributes(op.window)),
    ops.Conv: _conv,
    ops.MatMul: _matmul,
    movement.Reshape: lambda op, _: Form("Reshape", (_ints(*op.target),), {"allowzero": 1}),
    movement.Transpose: lambda op, _: Form("Transpose", (), {"perm": tuple(op.perm)}),
    movement.Concat: lambda op, _: Form("Concat", (), {"axis": op.axis}),
    movement.Take: lambda op, _: Form("Gather", (op.indices,), {"axis": op.axis}),
}

READERS: dict[str, tuple[int | None, Callable[..., Op]]] = {
    "Add": (2, lambda _: ops.Add()),
    "Mul": (2, lambda _: ops.Mul()),
    "Int64Max": (2, lambda _: ops.Max()),
    "Int64Between": (3, lambda _, positions: ops.Between(positions)),
    "Int64Relu": (1, lambda _: ops.Relu()),
    "Int64Rescale": (1, lambda _, scale: ops.Rescale(scale.item())),
    "Int64Divide": (2, lambda _: ops.Divide()),
    "Int64RangeCheck": (1, lambda _, bounds: ops.RangeCheck(Interval(*bounds.tolist()), "")),
    "Int64Lookup": (2, lambda _: ops.Lookup()),
    "Int64Piecewise": (1, lambda _, *table: ops.Piecewise(*table)),
    "Int64MaxPool": (1, lambda given: ops.MaxPool(_window(given))),
    "Int64Conv": (3, lambda given, _: ops.Conv(_window(given), given["group"])),
    "Int64Gemm": (3, lambda *_: ops.MatMul()),
    "Int64MatMul": (3, lambda *_: ops.MatMul()),
    "Reshape": (1, lambda _, target: movement.Reshape(tuple(target.tolist()))),
    "Transpose": (1, lambda given: movement.Transpose(tuple(given["perm"]))),
    "Concat": (None, lambda given: movement.Concat(given["axis"])),
    "Gather": (1, lambda given, indices: movement.Take(given["axis"], indices)),
}
"""By operator: how many inputs are operands (None: all), and the primitive from the attributes
and parameters. These may guess: a node counts only if it equals the `form_of` the result."""
