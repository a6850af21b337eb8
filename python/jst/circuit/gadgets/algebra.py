"""Primitives that are polynomials. Derived intervals show that the field's result is theirs."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from jst.circuit import integers
from jst.circuit.builder import Wire
from jst.circuit.gadgets.base import Bounded, Call, gadget
from jst.circuit.limbs import Arithmetic, Limbs
from jst.circuit.program import Contraction, Convolution
from jst.int64 import movement, ops
from jst.int64.graph import Op, Tensor, constant


@gadget(ops.Add)
def add(op: ops.Add, call: Call) -> Bounded:
    """A linear expression."""
    a, b = call.wires
    return call.result(a + b)


@add.on_limbs
def _add_limbs(op: ops.Add, make: Arithmetic, tensor: Tensor, a: Limbs, b: Limbs) -> Limbs:
    return make.add(a, b)


@add.magnitude
def _sum_peak(op: ops.Add, tensor: Tensor, peaks: Sequence[int]) -> int:
    return sum(peaks)


@gadget(ops.Mul)
def multiply(op: ops.Mul, call: Call) -> Bounded:
    """One product for each element, or none with a constant."""
    a, b = call.wires
    return call.result(a * b)


@multiply.on_limbs
def _multiply_limbs(op: ops.Mul, make: Arithmetic, tensor: Tensor, a: Limbs, b: Limbs) -> Limbs:
    return make.product(op, a, b)


@multiply.magnitude
def _product_peak(op: ops.Mul, tensor: Tensor, peaks: Sequence[int]) -> int:
    return peaks[0] * peaks[1]


@gadget(ops.Conv)
def convolve(op: ops.Conv, call: Call) -> Bounded:
    """A bilinear map plus the bias."""
    x, weights, bias = call.wires
    product = bilinear(Convolution(op.window, op.group), x, weights)
    return call.result(product + bias.reshape(bias.size, *[1] * len(op.window.kernel)))


@convolve.on_limbs
def _convolve_limbs(op: ops.Conv, make: Arithmetic, tensor: Tensor, *operands: Limbs) -> Limbs:
    (x, weights, bias), channels = operands, tensor.operands[2].shape
    column = movement.Reshape((*channels, *[1] * len(op.window.kernel)))
    product = make.product(op, x, weights, constant(np.zeros(channels)))
    return make.add(product, make.moved(column, bias))


@gadget(ops.MatMul)
def contract(op: ops.MatMul, call: Call) -> Bounded:
    """A bilinear map plus the bias."""
    a, b, bias = call.wires
    return call.result(bilinear(Contraction(), a, b) + bias)


@contract.on_limbs
def _contract_limbs(op: ops.MatMul, make: Arithmetic, tensor: Tensor, *operands: Limbs) -> Limbs:
    a, b, bias = operands
    return make.add(make.product(op, a, b, constant(0)), bias)


@convolve.magnitude
@contract.magnitude
def _bilinear_peak(op: ops.Conv | ops.MatMul, tensor: Tensor, peaks: Sequence[int]) -> int:
    a, b, _ = tensor.operands
    form = Convolution(op.window, op.group) if isinstance(op, ops.Conv) else Contraction()
    bound = integers.product_bound(form, b.shape, (peaks[0], peaks[1]), (a.value, b.value))
    return bound + peaks[2]


@gadget(movement.Reshape, movement.Transpose, movement.Concat, movement.Slice, movement.Take)
def move(op: movement.Route, call: Call) -> Bounded:
    """The same wires in other places."""
    return call.result(call.builder.select(op, *call.wires))


@move.on_limbs
def _move_limbs(op: Op, make: Arithmetic, tensor: Tensor, *operands: Limbs) -> Limbs:
    return make.moved(op, *operands)


@gadget(ops.RangeCheck)
def range_check(op: ops.RangeCheck, call: Call) -> Bounded:
    """The operand, which was confined where it was made, as its demand holds these bounds."""
    return call.operands[0]


@range_check.on_limbs
def _check_limbs(op: ops.RangeCheck, make: Arithmetic, tensor: Tensor, x: Limbs) -> Limbs:
    return make.within(x, tensor.interval)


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
