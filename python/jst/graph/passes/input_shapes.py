"""Static shapes for a model's inputs."""

import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from jst.errors import ModelError
from jst.graph import limits
from jst.graph.nodes import schema_of, subgraphs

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
