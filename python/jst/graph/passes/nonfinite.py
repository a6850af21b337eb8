"""Infinity and NaN in an ONNX graph: where they can arise, how far they go, and who expects them.

The tables below say what each operator does with them, and every tool asks here. Fixed point has
neither, so `GuardDiscarded` keeps a model from computing those that it would only throw away.
"""

from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import holds_floats, is_op, required_input
from jst.graph.passes.base import NodePass
from jst.graph.passes.casts import is_lossless
from jst.graph.traits import AVERAGE_POOLS, MAX_POOLS, MOVES, PRODUCTS
from jst.tensors import Array

_BOUNDED = (
    *(*MOVES, "Concat", "Pad", "Where", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Max"),
    *("Min", "Relu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Gelu"),
    *("Softmax", *MAX_POOLS, "Sin", "Cos", "ReduceMax", "ReduceMin", "TopK"),
)
"""No larger than their inputs, or bounded outright."""
_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Div", "Sum", "Cast", *PRODUCTS, "LeakyRelu", "PRelu"),
    *(*AVERAGE_POOLS, "ReduceSum", "ReduceMean", "Resize", "DequantizeLinear"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization"),
)
"""Finite short of an overflow, which takes little in half precision, or of a division by zero."""
_PARTIAL = ("Log", "Sqrt", "Asin", "Acos", "Acosh", "Reciprocal")
"""Not finite for some finite operand."""
_KEEP_NAN = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Floor", "Ceil", "Round", "Cast", "Scaler"),
    *("Exp", "Tanh", "Sigmoid", "Pow", *_PARTIAL),
)
"""Elementwise, and NaN for NaN. Runtimes differ in what the other steps make of it."""
_EXPECTING = ("IsNaN", "IsInf", "Imputer", "LabelEncoder", "TreeEnsemble")
_HUGE = 1e18
"""Constants such as -3.4e38 stand for infinity, and one product makes them so."""
_GUARDED = "jst.guarded"
_DEEPEST = 10


def expects_nonfinite(model: ir.Model) -> bool:
    """Whether any node gives NaN or infinity a meaning, as `x == x` does too."""
    graphs = (model.graph, *(function.graph for function in model.functions.values()))
    return any(
        node.op_type.startswith(_EXPECTING) or (is_op(node, "Equal") and len({*node.inputs}) == 1)
        for graph in graphs
        for node in graph.all_nodes()
    )


def keeps_nan(node: ir.Node) -> bool:
    """Whether the node works on each element by itself, and gives NaN where it reads NaN."""
    standard = node.domain in ("", "ai.onnx.ml")
    return standard and node.op_type in _KEEP_NAN and holds_floats(node.outputs[0])


def finite_tensors(model: ir.Model, *, finite_inputs: bool) -> set[ir.Value]:
    """The tensors of the main graph that are sure to be finite.

    The inputs of a model that expects NaN or infinity never count as such.
    """

    def is_finite(value: ir.Value) -> bool:
        if value.dtype is not None and not holds_floats(value):
            return True
        data = constant_of(value)
        return data is not None and float(np.abs(data).max(initial=0)) < _HUGE

    graph = model.graph
    finite = set(filter(is_finite, (*graph.inputs, *graph.initializers.values())))
    finite.update(graph.inputs if finite_inputs and not expects_nonfinite(model) else ())
    for node in graph:
        passes_on = _stays_finite(node) and finite.issuperset(filter(None, node.inputs))
        finite.update(value for value in node.outputs if passes_on or is_finite(value))
    return finite


def _stays_finite(node: ir.Node) -> bool:
    if not is_op(node, *_ARITHMETIC) or _risky_operand(node) is not None:
        return is_op(node, *_BOUNDED)
    source, result = node.inputs[0], node.outputs[0].dtype
    widened = node.op_type == "Cast" and source is not None and is_lossless(source.dtype, result)
    return widened or result in (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def _risky_operand(node: ir.Node) -> int | None:
    """Which operand, if any, can be finite and yet leave the node without a finite result."""
    last = constant_of(node.inputs[-1])
    if is_op(node, "Div"):
        return None if last is not None and (np.abs(last.astype(float)) > 1 / _HUGE).all() else 1
    fractional = is_op(node, "Pow") and last is not None and bool((last % 1).all())
    return 0 if fractional or is_op(node, *_PARTIAL) else None


def _failing_step(x: ir.Value | None, depth: int) -> ir.Node | None:
    """The node that makes x, if x is within `depth` elementwise steps of a risky operand."""
    node = x.producer() if x and depth else None
    if node is None or node.meta.get(_GUARDED) or not (keeps_nan(node) or _imputes(node, np.inf)):
        return None
    risky = _risky_operand(node) is not None
    return node if risky or any(_failing_step(each, depth - 1) for each in node.inputs) else None


def _imputes(node: ir.Node, marker: float) -> bool:
    replaced = node.attributes.get_float("replaced_value_float", 0.0)
    return node.op_type == "Imputer" and np.array_equal(replaced, marker, equal_nan=True)


def _log_times_zero(op: Any, u: Any, zero: Any) -> Any:
    """How skl2onnx switches a term off, with either sign. It is NaN for u ≤ 0."""
    return op.Log(u) * zero


def _minus_log_times_zero(op: Any, u: Any, zero: Any) -> Any:
    return op.Neg(op.Log(u)) * zero


class GuardDiscarded(NodePass):
    """Give a function an operand of 1 wherever its result is discarded.

    That is done for the elementwise steps that lead to a Where, as in `Where(x > 0, Log(x), 0)`,
    or to an IsNaN or an Imputer of NaN. Those two then test the operands, as in `x < 0`.
    """

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self._tested: set[tuple[ir.Value | None, ir.Value | None]] = set()
        """Pairs of flags and a tensor, where the flags are set at each NaN of the tensor."""

    def rewrite(self, node: ir.Node) -> bool:
        if node.meta.get(_GUARDED) or not (is_op(node, "Where", "IsNaN") or _imputes(node, np.nan)):
            return False
        if not any(_failing_step(value, _DEEPEST) for value in node.inputs):
            return False
        b, x = Builder(node), required_input(node, 0)
        if is_op(node, "Where"):
            chosen, other = required_input(node, 1), required_input(node, 2)
            sides = (
                self._guarded(b, chosen, b.op("Not", x), _DEEPEST, every_nan=False),
                self._guarded(b, other, x, _DEEPEST, every_nan=(x, other) in self._tested),
            )
            result = b.op("Where", x, *sides)
        elif (undefined := self._undefined(b, x, _DEEPEST)) is None:
            return False
        elif is_op(node, "IsNaN"):
            others = (b.op("IsNaN", source) for source in self._other_sources(b, x, undefined))
            result = _either(b, undefined, *others) or undefined
            self._tested.add((result, x))
        else:
            fill = _like(x, node.attributes["imputed_value_floats"].as_floats())
            result = b.op("Where", undefined, fill, self._guarded(b, x, undefined, _DEEPEST))
        for made in b.nodes:
            made.meta[_GUARDED] = True
        b.replace(result)
        return True

    def _guarded(
        self,
        b: Builder,
        x: ir.Value,
        discarded: ir.Value | None,
        depth: int,
        *,
        every_nan: bool = True,
    ) -> ir.Value:
        """A copy of x that is finite where `discarded` holds, and the same elsewhere.

        If `every_nan` is discarded, a step that is either NaN or a constant becomes that constant.
        """
        if discarded is None or (node := _failing_step(x, depth)) is None:
            return x
        if every_nan and (u := self._zeroed_logarithm(node)):
            return b.op("Mul", self._guarded(b, u, discarded, depth - 1), _like(x, 0))
        operands = [
            self._guarded(b, each, discarded, depth - 1, every_nan=every_nan)
            for each in filter(None, node.inputs)
        ]
        if every_nan and is_op(node, "Div") and node.inputs[0] is node.inputs[1]:
            return b.op("Add", b.op("Mul", operands[0], _like(x, 0)), _like(x, 1))
        if (risky := _risky_operand(node)) is not None:
            operands[risky] = b.op("Where", discarded, _like(x, 1), operands[risky])
        if node.op_type == "Imputer":
            return operands[0]
        copy = ir.node(node.op_type, operands, dict(node.attributes), domain=node.domain)
        copy.name = copy.outputs[0].name = f"{b.prefix}/{node.op_type}"
        return b.add(copy).outputs[0]

    def _undefined(self, b: Builder, x: ir.Value, depth: int) -> ir.Value | None:
        """Where x is NaN because some function is outside its domain; None for nowhere."""
        if (node := _failing_step(x, depth)) is None:
            return None
        u = self._zeroed_logarithm(node)
        operands = [u] if u else list(filter(None, node.inputs))
        inherited = _either(b, *(self._undefined(b, each, depth - 1) for each in operands))
        if u is None and (_risky_operand(node) is None or is_op(node, "Reciprocal")):
            return inherited
        first, *others = (self._guarded(b, each, inherited, depth - 1) for each in operands)
        if u:
            own = b.op("LessOrEqual", first, _like(x, 0))
        elif is_op(node, "Div"):
            own = b.op("And", *(b.op("Equal", each, _like(x, 0)) for each in (first, *others)))
        elif is_op(node, "Asin", "Acos"):
            own = b.op("Greater", b.op("Abs", first), _like(x, 1))
        else:
            own = b.op("Less", first, _like(x, is_op(node, "Acosh")))
        return _either(b, inherited, own)

    def _other_sources(self, b: Builder, x: ir.Value, undefined: ir.Value) -> list[ir.Value]:
        """What else may make x NaN. A last step that only gives infinity need not be computed."""
        node = _failing_step(x, _DEEPEST)
        if node and not any(_failing_step(each, _DEEPEST) for each in node.inputs):
            return [each for each in filter(None, node.inputs) if constant_of(each) is None]
        return [self._guarded(b, x, undefined, _DEEPEST)]

    def _zeroed_logarithm(self, node: ir.Node) -> ir.Value | None:
        found = is_op(node, "Mul") and self.match(node, _log_times_zero, _minus_log_times_zero)
        if not found or (zero := constant_of(found["zero"])) is None or zero.any():
            return None
        return found["u"]


def _either(b: Builder, *flags: ir.Value | None) -> ir.Value | None:
    given = [flag for flag in flags if flag is not None]
    return reduce(lambda p, q: b.op("Or", p, q), given) if given else None


def _like(x: ir.Value, numbers: object) -> Array:
    assert x.dtype is not None
    return np.array(numbers, x.dtype.numpy())
