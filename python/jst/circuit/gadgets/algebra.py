"""Primitives that are polynomials. Derived intervals show that the field's result is theirs."""

from dataclasses import astuple

from jst.circuit import field
from jst.circuit.gadgets.ranges import Bounded
from jst.circuit.gadgets.site import Site, gadget
from jst.circuit.program import Contraction, Convolution
from jst.circuit.wire import Wire
from jst.int64 import movement, ops
from jst.int64.graph import Op


@gadget(ops.Add)
def add(op: ops.Add, site: Site) -> Bounded:
    """A linear expression."""
    a, b = site.wires
    return site.result(a + b)


@gadget(ops.Mul)
def multiply(op: ops.Mul, site: Site) -> Bounded:
    """One product for each element, or none with a constant."""
    a, b = site.wires
    return site.result(a * b)


@gadget(ops.Conv)
def convolve(op: ops.Conv, site: Site) -> Bounded:
    """A bilinear map plus the bias."""
    x, weights, bias = site.wires
    product = bilinear(Convolution(op.window, op.group), x, weights)
    return site.result(product + bias.reshape(bias.size, *[1] * len(op.window.kernel)))


@gadget(ops.MatMul)
def contract(op: ops.MatMul, site: Site) -> Bounded:
    """A bilinear map plus the bias."""
    a, b, bias = site.wires
    return site.result(bilinear(Contraction(), a, b) + bias)


@gadget(movement.Reshape, movement.Transpose, movement.Concat, movement.Take)
def move(op: Op, site: Site) -> Bounded:
    """The same wires in other places."""
    return site.result(site.builder.move(op.evaluate, *site.wires))


@gadget(ops.RangeCheck)
def range_check(op: ops.RangeCheck, site: Site) -> Bounded:
    """The operand, which was confined where it was made, as its demand holds these bounds."""
    return site.operands[0]


def bilinear(form: Contraction | Convolution, a: Wire, b: Wire) -> Wire:
    """form(a, b): linear with a constant, and otherwise advice that is asserted to equal it."""
    builder = a.builder
    if a.constant is not None or b.constant is not None:
        return builder.product(form, a, b)
    shape = field.bilinear_shape(form, a.shape, b.shape)
    if isinstance(form, Convolution):
        result = builder.advice("convolution/1", shape, [a, b], form.group, *astuple(form.window))
    else:
        result = builder.advice("contraction/1", shape, [a, b])
    builder.assert_product(a, b, result, form)
    return result
