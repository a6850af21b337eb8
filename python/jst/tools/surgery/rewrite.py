"""What the transforms are built on: a pass over nodes, a writer of typed nodes, and rank 4."""

import abc
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of, tensor_of
from jst.graph.edit import Builder, Operand
from jst.graph.nodes import input_at, is_op, made_by, required_input, static_shape
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.cleanup import RemoveDeadCode
from jst.graph.passes.shapes import InferShapes

RANK = 4

Axes = Sequence[int | None]
"""For each new axis, the old axis that it is, or None for a new one of length 1."""
Dims = Sequence[int | ir.SymbolicDim]
Results = Sequence[ir.Value | None] | None
"""What stands in for each output of a node, or None to leave the node alone."""
Replacement = Callable[["Writer", ir.Node], Results]


class Rewrite(NodePass):
    """A pass that offers each of the model's own nodes to `replacement`, then prunes."""

    op_types: tuple[str, ...]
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


def rewrites(*op_types: str) -> Callable[[Replacement], type[Rewrite]]:
    """Make a pass of a `replacement` that keeps nothing from one node to the next."""
    return lambda rule: type(
        rule.__name__, (Rewrite,), {"op_types": op_types, "replacement": staticmethod(rule)}
    )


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


def arrange(write: Writer, value: ir.Value, axes: Axes) -> ir.Value:
    """A value with its axes in this order; those left out must have length 1.

    A weight, quantized or not, is stored anew, so that its other readers see no change.
    """
    rank = rank_of(value)
    if list(axes) == list(range(rank)):
        return value
    kept = [axis for axis in axes if axis is not None]
    dropped = [axis for axis in range(rank) if axis not in kept]
    added = [place for place, axis in enumerate(axes) if axis is None]

    def make() -> ir.Value:
        if (data := constant_of(value)) is not None:
            moved = data.transpose(kept + dropped).reshape([data.shape[axis] for axis in kept])
            return write.constant(np.expand_dims(moved, tuple(added)), f"{value.name}/4d")
        node = stored_dequantize(value)
        if node is not None and quantized_axis(node) not in dropped:
            return arrange_quantizer(write, node, axes)
        result = write.squeeze(value, dropped)
        if kept != sorted(kept):
            result = write.op("Transpose", result, perm=[sorted(kept).index(a) for a in kept])
        return write.unsqueeze(result, added)

    return write.once((value, "arrange", *axes), make)


def stored_dequantize(value: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that makes this value from a constant, if there is one."""
    node = made_by(value, "DequantizeLinear")
    return node if node is not None and tensor_of(node.inputs[0]) is not None else None


def is_stored(value: ir.Value | None) -> bool:
    """Whether this is a weight, quantized or not."""
    return tensor_of(value) is not None or stored_dequantize(value) is not None


def quantized_axis(node: ir.Node) -> int | None:
    """The axis along which a QuantizeLinear or DequantizeLinear has its scales, if it has many."""
    one_scale = static_shape(required_input(node, 1)) in ((), (1,))
    if one_scale and not node.attributes.get_int("block_size"):
        return None
    return int(node.attributes.get_int("axis", 1)) % rank_of(required_input(node, 0))


def arrange_quantizer(write: Writer, node: ir.Node, axes: Axes) -> ir.Value:
    """A copy of a QuantizeLinear or DequantizeLinear that works on its input in this order."""
    axis = quantized_axis(node)
    moved = node.inputs if node.attributes.get_int("block_size") else node.inputs[:1]
    inputs = [value and arrange(write, value, axes) for value in moved]
    return write.like(node, *inputs, axis=None if axis is None else axes.index(axis))[0]


@dataclass(frozen=True)
class Frame:
    """Where the axes of a rank-`rank` tensor lie in a rank-4 one."""

    rank: int
    axes: tuple[int | None, ...]

    @classmethod
    def trailing(cls, rank: int) -> Self:
        """Ones after the dimensions, which keeps batch and channels in place."""
        if rank > RANK:
            raise LeftAlone("it has more than two spatial dimensions")
        return cls(rank, (*range(rank), *[None] * (RANK - rank)))

    @classmethod
    def around(cls, *values: ir.Value, named: Collection[int] = ()) -> Self:
        """Ones before the dimensions of tensors that broadcast together.

        Above rank 4 the first axes of length 1 go instead, but none that the operator `named`.
        """
        shapes = [dims_of(value) for value in values]
        rank = max(map(len, shapes))
        spare = [
            axis
            for axis in range(rank)
            if axis not in named
            and axis - rank not in named
            and all(len(dims) < rank - axis or dims[axis - rank] == 1 for dims in shapes)
        ][: max(0, rank - RANK)]
        if rank - len(spare) > RANK:
            raise LeftAlone("it needs more than four dimensions")
        kept = [axis for axis in range(rank) if axis not in spare]
        return cls(rank, (*[None] * (RANK - len(kept)), *kept))

    def place(self, axis: int) -> int:
        """Where an old axis, which may count from the end, lies now."""
        return self.axes.index(range(self.rank)[axis])

    def spread(self, numbers: Sequence[int], fill: int) -> list[int]:
        """A list with a number for each old axis as one for each new axis."""
        return [fill if axis is None else numbers[axis] for axis in self.axes]

    def enter(self, write: Writer, value: ir.Value) -> ir.Value:
        """A tensor as rank 4. One of lower rank is aligned as broadcasting aligns it."""
        first = self.rank - rank_of(value)
        return arrange(
            write, value, [None if a is None or a < first else a - first for a in self.axes]
        )

    def leave(self, write: Writer, value: ir.Value, axes: Sequence[int] | None = None) -> ir.Value:
        """A rank-4 result with the old axes again, or only with those in `axes`."""
        wanted = range(self.rank) if axes is None else axes
        return arrange(write, value, [self.place(a) if a in self.axes else None for a in wanted])

    def wrap(
        self, write: Writer, node: ir.Node, data: int, *rest: Operand, **changes: object
    ) -> list[ir.Value]:
        """A copy of a node with its first `data` inputs and its outputs as rank 4, then `rest`."""
        inputs = [value and self.enter(write, value) for value in node.inputs[:data]]
        results = write.like(node, *inputs, *rest, **changes)
        return [self.leave(write, result) if result.name else result for result in results]
