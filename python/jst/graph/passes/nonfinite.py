"""NaN that a model computes and then discards, as in `Where(x > 0, Log(x), 0)`.

Fixed point has no NaN. So wherever a result is discarded, its function gets an operand of 1.
"""

from functools import reduce

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import is_op, made_by, required_input
from jst.graph.passes.base import NodePass
from jst.tensors import Array

_KEEP_NAN = ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Exp", "Tanh", "Sigmoid", "Pow")
_PARTIAL = ("Log", "Sqrt", "Asin", "Acos", "Acosh", "Reciprocal")
_GUARDED = "jst.guarded"
_DEEPEST = 10


class GuardDiscarded(NodePass):
    """Rewrite the elementwise steps that lead to a Where, an IsNaN or an Imputer of NaN."""

    def rewrite(self, node: ir.Node) -> bool:
        if node.meta.get(_GUARDED) or not (is_op(node, "Where", "IsNaN") or _imputes(node, np.nan)):
            return False
        if not any(value and _may_fail(value, _DEEPEST) for value in node.inputs):
            return False
        b, x = Builder(node), required_input(node, 0)
        if is_op(node, "Where"):
            chosen, other = required_input(node, 1), required_input(node, 2)
            sides = _guarded(b, chosen, b.op("Not", x), _DEEPEST), _guarded(b, other, x, _DEEPEST)
            result = b.op("Where", x, *sides)
        elif (undefined := _undefined(b, x, _DEEPEST)) is None:
            return False
        elif is_op(node, "IsNaN"):
            result = undefined
            for source in _other_sources(b, x, undefined):
                result = b.op("Or", result, b.op("IsNaN", source))
        else:
            fill = _like(x, node.attributes["imputed_value_floats"].as_floats())
            result = b.op("Where", undefined, fill, _guarded(b, x, undefined, _DEEPEST))
        for made in b.nodes:
            made.meta[_GUARDED] = True
        b.replace(result)
        return True


def _imputes(node: ir.Node, marker: float) -> bool:
    replaced = node.attributes.get_float("replaced_value_float", 0.0)
    return node.op_type == "Imputer" and np.array_equal(replaced, marker, equal_nan=True)


def _step(x: ir.Value | None, depth: int) -> tuple[ir.Node, list[ir.Value]] | None:
    """The elementwise node that makes the floats x, and its operands."""
    node = x.producer() if x and x.dtype and x.dtype.is_floating_point() and depth else None
    if node is None or node.meta.get(_GUARDED):
        return None
    follows = is_op(node, *_KEEP_NAN, *_PARTIAL) or _imputes(node, np.inf)
    return (node, [value for value in node.inputs if value]) if follows else None


def _risky(node: ir.Node) -> int | None:
    """Which operand, if any, can leave the node without a finite result."""
    last = constant_of(node.inputs[-1])
    if is_op(node, "Div"):
        return 1 if last is None else None
    fractional = is_op(node, "Pow") and last is not None and bool((last % 1).all())
    return 0 if fractional or is_op(node, *_PARTIAL) else None


def _may_fail(x: ir.Value, depth: int) -> bool:
    node, operands = _step(x, depth) or (None, [])
    return node is not None and (
        _risky(node) is not None or any(_may_fail(each, depth - 1) for each in operands)
    )


def _guarded(b: Builder, x: ir.Value, discarded: ir.Value | None, depth: int) -> ir.Value:
    """A copy of x that is finite where `discarded` holds, and the same elsewhere."""
    step = _step(x, depth)
    if step is None or discarded is None or not _may_fail(x, depth):
        return x
    node, originals = step
    operands = [_guarded(b, each, discarded, depth - 1) for each in originals]
    if is_op(node, "Div") and originals[0] is originals[1]:  # how skl2onnx spells 1
        return b.op("Add", b.op("Mul", operands[0], _like(x, 0)), _like(x, 1))
    if logarithm := _zeroed_logarithm(node):
        return b.op("Mul", _guarded(b, logarithm, discarded, depth - 2), _like(x, 0))
    if (risky := _risky(node)) is not None:
        operands[risky] = b.op("Where", discarded, _like(x, 1), operands[risky])
    return operands[0] if node.op_type == "Imputer" else b.op(node.op_type, *operands)


def _undefined(b: Builder, x: ir.Value, depth: int) -> ir.Value | None:
    """Where x is NaN because some function is outside its domain; None for nowhere."""
    step = _step(x, depth)
    if step is None or not _may_fail(x, depth):
        return None
    node, operands = step
    if logarithm := _zeroed_logarithm(node):
        operands, depth = [logarithm], depth - 1
    inherited = _either(b, *(_undefined(b, each, depth - 1) for each in operands))
    if logarithm is None and (_risky(node) is None or is_op(node, "Reciprocal")):
        return inherited
    first, *others = (_guarded(b, each, inherited, depth - 1) for each in operands)
    if logarithm:
        own = b.op("LessOrEqual", first, _like(x, 0))
    elif is_op(node, "Div"):
        own = b.op("And", *(b.op("Equal", each, _like(x, 0)) for each in (first, *others)))
    elif is_op(node, "Asin", "Acos"):
        own = b.op("Greater", b.op("Abs", first), _like(x, 1))
    else:
        own = b.op("Less", first, _like(x, is_op(node, "Acosh")))
    return _either(b, inherited, own)


def _other_sources(b: Builder, x: ir.Value, undefined: ir.Value) -> list[ir.Value]:
    """What else may make x NaN. A last step that only gives infinity need not be computed."""
    node, operands = _step(x, _DEEPEST) or (None, [])
    if node and _risky(node) is not None and not any(_may_fail(v, _DEEPEST) for v in operands):
        return [value for value in operands if constant_of(value) is None]
    return [_guarded(b, x, undefined, _DEEPEST)]


def _zeroed_logarithm(node: ir.Node) -> ir.Value | None:
    """The u of `±Log(u) × 0`, by which skl2onnx switches a term off. It is NaN for u ≤ 0."""
    factor = constant_of(node.inputs[1]) if is_op(node, "Mul") else None
    negation = made_by(node.inputs[0], "Neg")
    term = made_by((negation or node).inputs[0], "Log")
    return None if factor is None or factor.any() or term is None else term.inputs[0]


def _either(b: Builder, *flags: ir.Value | None) -> ir.Value | None:
    given = [flag for flag in flags if flag is not None]
    return reduce(lambda p, q: b.op("Or", p, q), given) if given else None


def _like(x: ir.Value, numbers: object) -> Array:
    assert x.dtype is not None
    return np.array(numbers, x.dtype.numpy())
