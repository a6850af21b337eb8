"""What the transforms are built on: a pass over matching nodes, and a writer of typed nodes."""

import abc
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder, Operand
from jst.graph.nodes import input_at, is_op, made_by, required_input
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.cleanup import RemoveDeadCode
from jst.graph.passes.shapes import InferShapes

Dims = Sequence[int | ir.SymbolicDim]
Results = Sequence[ir.Value | None] | None
"""What stands in for each output of a node, or None to leave the node alone."""


class Rewrite(NodePass):
    """A pass that offers each of the model's own nodes to `replacement`, then prunes."""

    op_types: ClassVar[tuple[str, ...]]
    _spared: Collection[ir.Node] = ()

    def sparing(self, nodes: Collection[ir.Node]) -> Self:
        """This pass, told to leave some nodes alone."""
        self._spared = nodes
        return self

    @abc.abstractmethod
    def replacement(self, write: "Writer", node: ir.Node) -> Results:
        """Write what replaces a node. Nothing that exists may change before the last refusal."""

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self.shapes = InferShapes()
        self.shapes.begin(model)
        self.written: set[ir.Node] = set()
        self.shared: dict[Hashable, ir.Value] = {}

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, *self.op_types) or node in self.written or node in self._spared:
            return False
        write = Writer(node, self)
        results = self.replacement(write, node)
        if results is None:
            return False
        for old, new in zip(node.outputs, results, strict=False):
            if new is not None and new.producer() in self.written and old.shape is not None:
                new.shape = old.shape
        write.replace(*results)
        return True

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = super().call(model).modified
        if modified or self.shared or self.written:
            RemoveDeadCode()(model)
        self.shared, self.written = {}, set()
        return ir.passes.PassResult(model, modified)


class Writer(Builder):
    """A builder whose nodes get their types and shapes at once, and share common work."""

    def __init__(self, node: ir.Node, owner: Rewrite) -> None:
        super().__init__(node)
        self._owner = owner
        self.opset: int = owner.model.opset_imports[""]

    def add(self, node: ir.Node) -> ir.Node:
        super().add(node)
        self._owner.written.add(node)
        self._owner.shapes.attempt(node)
        return node

    def once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        """The value that `make` gave for this key earlier in the graph, or a new one."""
        value = self._owner.shared.get((self.graph, key))
        if value is None or value.graph is None:
            value = self._owner.shared[self.graph, key] = make()
        return value

    def like(self, node: ir.Node, *inputs: Operand, **changes: Any) -> Sequence[ir.Value]:
        """Copy a node with other first inputs and attributes; None removes an attribute."""
        values = [*map(self.value, inputs), *node.inputs[len(inputs) :]]
        attributes = {**node.attributes, **changes}
        outputs = [ir.Value(name=old.name and f"{old.name}/4d") for old in node.outputs]
        kept = {name: value for name, value in attributes.items() if value is not None}
        name = node.name if node is self.node else f"{self.prefix}/{node.op_type}"
        return self.add(ir.node(node.op_type, values, kept, outputs=outputs, name=name)).outputs

    def number(self, number: float, dtype: ir.DataType) -> ir.Value:
        """A constant of shape [], for arithmetic in `dtype`."""
        return self.constant(np.array(number, dtype.numpy()))

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """A value in another type. A constant stays one."""
        if value.dtype == dtype:
            return value

        def make() -> ir.Value:
            data = constant_of(value)
            if data is None:
                return self.op("Cast", value, to=int(dtype))
            with np.errstate(over="ignore"):
                return self.constant(data.astype(dtype.numpy()), f"{value.name}/{dtype.name}")

        return self.once((value, dtype), make)

    def reshape(self, value: ir.Value, dims: Dims) -> ir.Value:
        """A value in another shape, of which one dimension at most is unknown."""
        sizes = tuple(dim if isinstance(dim, int) else -1 for dim in dims)
        if sizes.count(-1) > 1 or 0 in sizes:
            raise LeftAlone("its shape is empty or has several unknown dimensions")
        if -1 not in sizes and value.shape == sizes:
            return value
        return self.once((value, "Reshape", sizes), lambda: self.op("Reshape", value, sizes))

    def squeeze(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """A value without these axes of length 1."""
        return self._unit_axes("Squeeze", "Unsqueeze", value, sorted(axes))

    def unsqueeze(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """A value with new axes of length 1 at these places."""
        return self._unit_axes("Unsqueeze", "Squeeze", value, sorted(axes))

    def _unit_axes(self, op_type: str, inverse: str, value: ir.Value, axes: list[int]) -> ir.Value:
        if not axes:
            return value
        if (last := made_by(value, inverse)) and integers(input_at(last, 1)) == axes:
            return required_input(last, 0)
        return self.once((value, op_type, *axes), lambda: self.op(op_type, value, axes))


def integers(value: ir.Value | None) -> list[int] | None:
    """The numbers of a constant such as `axes`, else None."""
    data = constant_of(value)
    return None if data is None else [int(number) for number in data.ravel()]


def known_integers(value: ir.Value | None) -> list[int]:
    """The numbers of a constant that the rewrite cannot do without."""
    numbers = integers(value)
    if numbers is None:
        raise LeftAlone("its axes or sizes are computed at run time")
    return numbers


def dims_of(value: ir.Value) -> Dims:
    """A value's dimensions; a rewrite that asks is dropped if even the rank is unknown."""
    if value.shape is None:
        raise LeftAlone(f"the rank of '{value.name}' is unknown")
    dims: Dims = value.shape.dims
    return dims


def rank_of(value: ir.Value) -> int:
    """A value's rank; a rewrite that asks is dropped if it is unknown."""
    return len(dims_of(value))


def dtype_of(value: ir.Value) -> ir.DataType:
    """A value's element type; a rewrite that asks is dropped if it is unknown."""
    if value.dtype is None:
        raise LeftAlone(f"the type of '{value.name}' is unknown")
    return value.dtype
