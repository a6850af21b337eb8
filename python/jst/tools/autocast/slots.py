"""Which float types a node's inputs and outputs can take, by ONNX's schemas."""

from collections.abc import Collection, Iterator, Sequence

import onnx
import onnx_ir as ir

from jst.graph.nodes import schema_of, subgraphs

FP32 = ir.DataType.FLOAT
LOW_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
FLOATS = (FP32, *LOW_TYPES.values())

_ALWAYS_FP32 = ("Upsample", "NonMaxSuppression", "Celu")
_TYPE_BOUND = ("BitCast", "TreeEnsemble")  # Their attributes depend on the input's type.

_Formal = onnx.defs.OpSchema.FormalParameter


def float_values(values: Sequence[ir.Value | None]) -> Iterator[ir.Value]:
    """Those of `values` that hold FP32, fp16 or bf16."""
    return (value for value in values if value is not None and value.dtype in FLOATS)


def is_opaque(node: ir.Node, model: ir.Model) -> bool:
    """Whether a node's inputs must keep their types, because the effect of a change is unknown."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    plain = all(isinstance(value.type, ir.TensorType) for value in values)
    known = plain and schema_of(node, model) is not None and not subgraphs(node)
    return not known or node.op_type in _TYPE_BOUND


def why_never_low(node: ir.Node, model: ir.Model, low_name: str) -> str | None:
    """Why no option can lower a node, or None if one can."""
    schema = schema_of(node, model)
    if schema is None:
        return "it is a custom operator"
    if node.op_type in _ALWAYS_FP32 + _TYPE_BOUND:
        return f"{node.op_type} always runs in FP32"
    if subgraphs(node):
        return None
    if is_opaque(node, model):
        return "it handles a sequence, or a value of unknown type"
    slots = [*_slots(node.inputs, schema.inputs), *_slots(node.outputs, schema.outputs)]
    main = next((formal for value, formal in slots if value.dtype in FLOATS), None)
    if main is not None and not _allows(main, LOW_TYPES[low_name]):
        return f"{node.op_type} has no {low_name} form at opset {model.opset_imports[node.domain]}"
    return None


def input_types(
    node: ir.Node, model: ir.Model, target: ir.DataType, blocked: Collection[int]
) -> dict[int, ir.DataType]:
    """By position, the type that each float input needs for the node to compute in `target`.

    `blocked` inputs stay FP32, and with them those that the schema ties to their type.
    """
    schema = schema_of(node, model)
    floats = {i: v.dtype for i, v in enumerate(node.inputs) if v is not None and v.dtype in FLOATS}
    if schema is None or is_opaque(node, model):
        return floats
    formals = {index: _formal(schema.inputs, index) for index in floats}
    tied = {formals[index].type_str for index in blocked if index in formals}
    wanted = {index: FP32 if formals[index].type_str in tied else target for index in floats}
    return {i: wanted[i] if _allows(formals[i], wanted[i]) else floats[i] for i in floats}


def retype_outputs(node: ir.Node, model: ir.Model) -> bool:
    """Give float outputs the type of the inputs they are tied to; False if one needs inference."""
    schema = schema_of(node, model)
    if schema is None or is_opaque(node, model):
        return True
    bound = {formal.type_str: value.dtype for value, formal in _slots(node.inputs, schema.inputs)}
    all_tied = True
    for value, formal in _slots(node.outputs, schema.outputs):
        if value.dtype in FLOATS and (dtype := bound.get(formal.type_str)):
            value.type = ir.TensorType(dtype)
        elif value.dtype in FLOATS:
            all_tied = False
    return all_tied


def _formal(formals: Sequence[_Formal], index: int) -> _Formal:
    return formals[min(index, len(formals) - 1)]


def _slots(
    values: Sequence[ir.Value | None], formals: Sequence[_Formal]
) -> list[tuple[ir.Value, _Formal]]:
    return [(value, _formal(formals, i)) for i, value in enumerate(values) if value is not None]


def _allows(formal: _Formal, dtype: ir.DataType) -> bool:
    return f"tensor({dtype.name.lower()})" in formal.types
