"""A model's inputs: their static shapes, and those that are made constant."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph import limits
from jst.graph.constants import add_constant
from jst.graph.io import input_specs, load_model
from jst.graph.nodes import schema_of, static_shape, subgraphs

InputShapes = Mapping[str, Sequence[int]]


class FixInputShapes(ir.passes.InPlacePass):
    """Give every input a static shape, and forget the declared shapes that follow from them.

    A named dimension given for one input holds for all. An unknown batch is 1: a first
    dimension, or one whose name says so.
    """

    def __init__(self, shapes: InputShapes | None = None) -> None:
        self.shapes = shapes or {}

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        inputs = {value.name: value for value in model.graph.inputs if value.const_value is None}
        sizes: dict[str, int] = {}
        for name, shape in self.shapes.items():
            if name not in inputs:
                raise ModelError(
                    f"--input-shape names '{name}', which is not an input of the model.",
                    f"Its inputs are {', '.join(map(repr, inputs))}.",
                )
            _set_shape(inputs[name], [int(size) for size in shape], sizes)
        tensors = [value for value in inputs.values() if isinstance(value.type, ir.TensorType)]
        for value in tensors:
            if value.shape and (batch := _symbol(value.shape[0])):
                sizes.setdefault(batch, 1)
        for value in tensors:
            _set_shape(value, _resolve(value, sizes), sizes)
        for node in model.graph.all_nodes():
            if schema_of(node, model) is not None:
                _forget_shapes(node)
        return ir.passes.PassResult(model, True)


def _forget_shapes(node: ir.Node) -> None:
    fixed = 2 if node.op_type == "Loop" else 0  # Its counter and its condition.
    for value in (*node.outputs, *(v for body in subgraphs(node) for v in body.inputs[fixed:])):
        value.shape = None


def _symbol(dim: int | ir.SymbolicDim) -> str | None:
    name = None if isinstance(dim, int) else dim.value
    return name if name and name not in ("?", "None", "-1") else None


def _resolve(value: ir.Value, sizes: Mapping[str, int]) -> list[int]:
    shape: list[int | None] = []
    for axis, dim in enumerate(value.shape or ()):
        name = _symbol(dim) or ""
        batch = 1 if axis == 0 or "batch" in name.lower() else None
        shape.append(dim if isinstance(dim, int) else _size_of(name, sizes, batch))
    if value.shape is None or None in shape:
        pattern = ",".join("SIZE" if size is None else str(size) for size in shape) or "SIZE,..."
        found = "no shape" if value.shape is None else f"unknown dimensions: {value.shape}"
        raise ModelError(
            f"Input '{value.name}' has {found}.",
            f"Give them with --input-shape {value.name}={pattern}.",
        )
    return [size for size in shape if size is not None]


def _size_of(name: str, sizes: Mapping[str, int], default: int | None) -> int | None:
    """A name may be a sum of others, as `past_sequence_length + sequence_length` is."""
    terms = [term.strip() for term in name.split("+")]
    if len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms):
        default = sum(sizes[term] if term in sizes else int(term) for term in terms)
    return sizes.get(name, default)


def _set_shape(value: ir.Value, shape: list[int], sizes: dict[str, int]) -> None:
    declared = [ir.SymbolicDim(None)] * len(shape) if value.shape is None else list(value.shape)
    least = 0 if len(shape) > 2 and shape[0] else 1  # A cache may have no positions yet.
    fits = len(declared) == len(shape) and all(
        size == dim if isinstance(dim, int) else size >= least
        for dim, size in zip(declared, shape, strict=True)
    )
    if not fits:
        raise ModelError(
            f"Input '{value.name}' has shape {value.shape}, which {shape} does not fit.",
            "Give --input-shape the model's own fixed dimensions, and positive unknown ones.",
        )
    limits.RANK.check(len(shape), f"Input '{value.name}' has")
    limits.ELEMENTS.check(math.prod(shape), f"Input '{value.name}' has")
    for dim, size in zip(declared, shape, strict=True):
        if name := _symbol(dim):
            sizes.setdefault(name, size)
    value.shape = ir.Shape(shape)


def empty_inputs(model: ir.Model, shapes: InputShapes) -> dict[str, tuple[()]]:
    """The inputs without elements, such as a cache before the first token. They count as fixed."""
    if not any(0 in spec.shape for spec in input_specs(model, shapes)):
        return {}
    sized = input_specs(FixInputShapes(shapes)(load_model(model)).model)
    empty = [spec.name for spec in sized if 0 in spec.shape]
    return dict.fromkeys(empty, ()) if len(empty) < len(sized) else {}


def fix_inputs(
    model: ir.Model, values: Mapping[str, Sequence[object]], shapes: InputShapes
) -> ir.Model:
    """The model with those inputs as constants: one value fills an input, and more are its own.

    `shapes` settle the dimensions that they share with other inputs.
    """
    if not values:
        return model
    empty = {
        spec.name: [int(axis == 0) if n is None else n for axis, n in enumerate(spec.shape)]
        for spec in input_specs(model)
        if spec.name in values and not values[spec.name]
    }
    model = FixInputShapes({**empty, **shapes})(load_model(model)).model
    for value in [value for value in model.graph.inputs if value.name in values]:
        name, shape = value.name or "", static_shape(value) or ()
        flat = np.array(values[name], value.dtype.numpy() if value.dtype else object)
        if flat.size not in (1, math.prod(shape)):
            raise ModelError(
                f"--fix-input gives {flat.size} values to '{name}', which has shape {list(shape)}.",
                f"Give one value for all, or {math.prod(shape)}.",
            )
        constant = add_constant(model.graph, name, np.resize(flat, shape))
        value.replace_all_uses_with(constant, replace_graph_outputs=True)
        model.graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, 4)  # Before it, an initializer is an input too.
    return model
