"""Each change to an operator since opset 7 that is not backward compatible, and its conversion."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import constant_of, tensor_of
from jst.graph.edit import Builder, Operand
from jst.graph.nodes import describe, input_at, required_input, use_count
from jst.graph.traits import REDUCTIONS

Conversion = Callable[[ir.Node], object]
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
NEED_TYPES = (*_SOFTMAXES, "BatchNormalization", "Clip", "Pad")


def convert(node: ir.Node, source: int, target: int) -> bool:
    """Take a node from opset `source` to `target`, and say whether it had to change."""
    changes = changes_between(node.op_type, source, target) if node.domain == "" else []
    for change in changes:
        if node.graph is not None:
            change(node)
    return bool(changes)


def changes_between(op_type: str, source: int, target: int) -> list[Conversion]:
    """The conversions that take an operator from opset `source` to `target`, in order."""
    found = []
    for version, changes in _CHANGES.items():
        if source < version <= target and op_type in changes:
            found.append(changes[op_type])
            op_type = "Resize" if (op_type, version) == ("Upsample", 10) else op_type
    return found


def _take(node: ir.Node, name: str, default: Any = None) -> Any:
    attribute = node.attributes.pop(name, None)
    return default if attribute is None else attribute.value


def _set_inputs(node: ir.Node, *operands: Operand) -> None:
    """Set the inputs after the first."""
    values = [Builder(node).value(operand) for operand in operands]
    while values and values[-1] is None:
        values.pop()
    node.resize_inputs(1 + len(values))
    for index, value in enumerate(values, start=1):
        node.replace_input_with(index, value)


def _to_inputs(*names: str) -> Callable[[ir.Node], None]:
    return lambda node: _set_inputs(node, *(_take(node, name) for name in names))


def _like_data(node: ir.Node, number: float | None) -> Operand:
    """A number in the type of the node's first input."""
    dtype = required_input(node, 0).dtype
    if number is None:
        return None
    if dtype is None:
        raise _refusal(node, "the type of its input is unknown")
    with np.errstate(over="ignore"):
        return np.array(number).astype(dtype.numpy())


def _refusal(node: ir.Node, reason: str) -> ModelError:
    return ModelError(
        f"Cannot raise the opset of {describe(node)}: {reason}.",
        "Export the model again with a newer opset.",
    )


def _batchnorm(node: ir.Node) -> None:
    if _take(node, "spatial", 1) == 1:
        return
    builder = Builder(node)
    x, scale, bias, mean, variance = node.inputs
    epsilon = _like_data(node, node.attributes.get_float("epsilon", 1e-5))
    factor = builder.op("Div", scale, builder.op("Sqrt", builder.op("Add", variance, epsilon)))
    builder.replace(builder.op("Add", builder.op("Mul", builder.op("Sub", x, mean), factor), bias))


def _batchnorm_outputs(node: ir.Node) -> None:
    if any(map(use_count, node.outputs[1:])):
        raise _refusal(node, "it is in training mode")
    node.resize_outputs(1)


def _scan(node: ir.Node) -> None:
    raise _refusal(node, "Scan of opset 8 has a batch axis")


def _rename(op_type: str) -> Callable[[ir.Node], None]:
    return lambda node: setattr(node, "op_type", op_type)


def _resize(node: ir.Node) -> None:
    scales = constant_of(node.inputs[1])
    _set_inputs(node, np.zeros(0, np.float32), node.inputs[1])
    node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
    if node.attributes.get_string("mode", "nearest") == "nearest":
        shrinks = scales is not None and (scales < 1).any()
        if shrinks and scales is not None and (scales > 1).any():
            raise _refusal(node, "it rounds up along one axis and down along another")
        node.attributes.add(ir.AttrString("nearest_mode", "ceil" if shrinks else "floor"))


def _resize_optional_inputs(node: ir.Node) -> None:
    for index in (1, 2):
        tensor = tensor_of(input_at(node, index))
        if tensor is not None and tensor.size == 0:
            node.replace_input_with(index, None)


def _softmax(node: ir.Node) -> None:
    """Before opset 13 these work on all the axes from `axis` on, taken as one."""
    x, axis = required_input(node, 0), node.attributes.get_int("axis", 1)
    if axis == -1 or (x.shape is not None and all(dim == 1 for dim in x.shape.dims[axis:][1:])):
        node.attributes.add(ir.AttrInt64("axis", axis))
        return
    builder = Builder(node)
    rows = builder.op("Flatten", x, axis=axis)
    result = builder.add(ir.node(node.op_type, [rows], {"axis": -1}, name=node.name)).outputs[0]
    builder.replace(builder.op("Reshape", result, builder.op("Shape", x)))


def _split(node: ir.Node) -> None:
    if input_at(node, 1) is None:
        node.attributes.add(ir.AttrInt64("num_outputs", len(node.outputs)))


def _roi_align(node: ir.Node) -> None:
    node.attributes.add(ir.AttrString("coordinate_transformation_mode", "output_half_pixel"))


def _grid_sample(node: ir.Node) -> None:
    mode = node.attributes.get_string("mode", "bilinear")
    node.attributes.add(ir.AttrString("mode", mode.removeprefix("bi")))


def _group_norm(node: ir.Node) -> None:
    """Scale and bias were per group, and are now per channel."""
    builder, x = Builder(node), node.inputs[0]
    channels = builder.op("Shape", x, start=1, end=2)
    per_group = builder.op("Div", channels, [node.attributes["num_groups"].as_int()])
    shape = builder.op("Concat", [1], per_group, axis=0)
    columns = [builder.op("Reshape", value, [-1, 1]) for value in node.inputs[1:]]
    spread = [builder.op("Reshape", builder.op("Expand", c, shape), [-1]) for c in columns]
    new = ir.node(node.op_type, [x, *spread], dict(node.attributes), name=node.name)
    builder.replace(builder.add(new).outputs[0])


_CHANGES: Mapping[int, Mapping[str, Conversion]] = {
    9: {
        "BatchNormalization": _batchnorm,
        "Scan": _scan,
        "Upsample": lambda node: _set_inputs(node, np.array(_take(node, "scales"), np.float32)),
    },
    10: {
        "Slice": _to_inputs("starts", "ends", "axes"),
        "TopK": lambda node: _set_inputs(node, [_take(node, "k")]),
        "Upsample": _rename("Resize"),
    },
    11: {
        "Clip": lambda n: _set_inputs(n, *(_like_data(n, _take(n, end)) for end in ("min", "max"))),
        "Pad": lambda n: _set_inputs(n, _take(n, "pads"), _like_data(n, _take(n, "value") or None)),
        "Resize": _resize,
        "Scatter": _rename("ScatterElements"),
    },
    12: {"Dropout": lambda node: _take(node, "ratio")},
    13: {
        **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), _to_inputs("axes")),
        **dict.fromkeys(_SOFTMAXES, _softmax),
        "Resize": _resize_optional_inputs,
        "Split": _to_inputs("split"),
    },
    14: {"BatchNormalization": _batchnorm_outputs},
    16: {"RoiAlign": _roi_align},
    18: {**dict.fromkeys(REDUCTIONS - {"ReduceSum"}, _to_inputs("axes")), "Split": _split},
    20: {
        "DFT": lambda node: _set_inputs(node, input_at(node, 1), _take(node, "axis", 1)),
        "GridSample": _grid_sample,
    },
    21: {"GroupNormalization": _group_norm},
}
