"""Primitives that are polynomials. Derived intervals show that the field's result is theirs."""

from dataclasses import astuple

from jst.circuit import integers
from jst.circuit.gadgets.ranges import Bounded
from jst.circuit.gadgets.registry import Call, gadget
from jst.circuit.program import Contraction, Convolution
from jst.circuit.wire import Wire
from jst.int64 import movement, ops
from jst.int64.graph import Op


@gadget(ops.Add)
def add(op: ops.Add, call: Call) -> Bounded:
    """A linear expression."""
    a, b = call.wires
    return call.result(a + b)


@gadget(ops.Mul)
def multiply(op: ops.Mul, call: Call) -> Bounded:
    """One product for each element, or none with a constant."""
    a, b = call.wires
    return call.result(a * b)


@gadget(ops.Conv)
def convolve(op: ops.Conv, call: Call) -> Bounded:
    """A bilinear map plus the bias."""
    x, weights, bias = call.wires
    product = bilinear(Convolution(op.window, op.group), x, weights)
    return call.result(product + bias.reshape(bias.size, *[1] * len(op.window.kernel)))


@gadget(ops.MatMul)
def contract(op: ops.MatMul, call: Call) -> Bounded:
    """A bilinear map plus the bias."""
    a, b, bias = call.wires
    return call.result(bilinear(Contraction(), a, b) + bias)


@gadget(movement.Reshape, movement.Transpose, movement.Concat, movement.Take)
def move(op: Op, call: Call) -> Bounded:
    """The same wires in other places."""
    return call.result(call.builder.move(op.evaluate, *call.wires))


@gadget(ops.RangeCheck)
def range_check(op: ops.RangeCheck, call: Call) -> Bounded:
    """The operand, which was confined where it was made, as its demand holds these bounds."""
    return call.operands[0]


def bilinear(form: Contraction | Convolution, a: Wire, b: Wire) -> Wire:
    """form(a, b): linear with a constant, and otherwise advice that is asserted to equal it."""
    builder = a.builder
    if a.constant is not None or b.constant is not None:
        return builder.product(form, a, b)
    shape = integers.bilinear_shape(form, a.shape, b.shape)
    if isinstance(form, Convolution):
        result = builder.advice("convolution/1", shape, [a, b], form.group, *astuple(form.window))
    else:
        result = builder.advice("contraction/1", shape, [a, b])
    builder.assert_product(a, b, result, form)
    return result
