"""Floor division, which also serves as the range check and the Relu that follow it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jst.circuit import hints
from jst.circuit.builder import Wire
from jst.circuit.gadgets.base import (
    Bounded,
    Call,
    all_ones,
    assert_natural,
    assert_signed,
    assert_within,
    gadget,
)
from jst.circuit.limbs import Arithmetic, Limbs
from jst.int64 import ops
from jst.int64.graph import Op, Tensor
from jst.int64.interval import Interval
from jst.tensors import Array


@gadget(ops.Rescale)
def rescale(op: ops.Rescale, call: Call) -> Bounded:
    """A bounded quotient q, with x − q·d in [0, d).

    All terms are small, so x = q·d + r holds over the integers, where only the floor fits.
    """
    (x,) = call.operands
    known, divisor = call.tensor.interval, int(op.divisor)
    if divisor == 1:
        return x
    if known.low == known.high:
        return call.result(call.builder.lift(known.low))
    if known == Interval(-1, 0):
        # Only the sign is asked for, which any divisor above the operand gives.
        divisor = min(divisor, 1 + all_ones(max(-x.interval.low - 1, x.interval.high, 0)))
    quotient = _quotient(call, x.wire, call.builder.lift(divisor))
    call.builder.assert_range(x.wire - quotient.wire * divisor, 0, divisor - 1)
    return quotient


@rescale.on_limbs
def _rescale_limbs(op: ops.Rescale, make: Arithmetic, tensor: Tensor, x: Limbs) -> Limbs:
    if int(op.divisor).bit_count() == 1:
        return make.carry(x, int(op.divisor).bit_length() - 1)[1]
    return _divide_limbs(op, make, tensor, x, make.constant(op.divisor))


@gadget(ops.Divide)
def divide(op: ops.Divide, call: Call) -> Bounded:
    """A bounded quotient q, with r = a − q·b and b − 1 − r both small and not negative.

    As in `rescale`, nothing wraps, and 0 ≤ r < b leaves only the floor.
    """
    a, b = call.operands
    quotient = _quotient(call, a.wire, b.wire)
    remainder = a.wire - quotient.wire * b.wire
    assert_natural(remainder, b.interval.high - 1)
    assert_natural(b.wire - 1 - remainder, b.interval.high - 1)
    return quotient


@divide.on_limbs
def _divide_limbs(op: Op, make: Arithmetic, tensor: Tensor, a: Limbs, b: Limbs) -> Limbs:
    """The quotient is advice, and the remainder is checked.

    Its limbs are digits, so each q has one spelling, and 0 ≤ a − q·b < b leaves only the floor.
    """
    quotient: Limbs = {}
    known = tensor.interval

    def add_limb(bounds: Interval, width: int) -> None:
        shift = len(quotient) * make.field.limb_bits
        limb = QuotientLimb(bounds, (tuple(a), tuple(b), shift, width))
        quotient[shift] = make.apply(limb, *a.values(), *b.values())

    while known.signed_bits > make.field.most_bits:
        width = make.field.limb_bits
        add_limb(Interval(0, (1 << width) - 1), width)
        known = Interval(known.low >> width, known.high >> width)
    add_limb(known, 0)
    remainder = make.subtract(a, make.product(ops.Mul(), quotient, b))
    make.require_natural(remainder)
    make.require_natural(make.add(make.subtract(b, remainder), make.constant(-1)))
    return quotient


@divide.magnitude
def _divide_peak(op: ops.Divide, tensor: Tensor, peaks: Sequence[int]) -> int:
    return 2 * tensor.interval.peak * peaks[1]


@dataclass(frozen=True)
class QuotientLimb(ops.Elementwise):
    """What the hint `wide_quotient` gives for its `data`. Only `_divide_limbs` makes it unique."""

    bounds: Interval
    data: tuple[tuple[int, ...], tuple[int, ...], int, int]

    def interval(self, *operands: Tensor) -> Interval:
        return self.bounds

    def evaluate(self, *operands: Array) -> Array:
        return hints.wide_quotient(*operands, *map(np.array, self.data))


@gadget(QuotientLimb)
def quotient_limb(op: QuotientLimb, call: Call) -> Bounded:
    """Any advice within its bounds."""
    limb = call.builder.advice("wide_quotient/1", call.tensor.shape, call.wires, *op.data)
    call.builder.assert_range(limb, op.bounds.low, op.bounds.high)
    return call.result(limb)


def _quotient(call: Call, a: Wire, b: Wire) -> Bounded:
    """Advice for floor(a / b), bounded as its readers demand.

    The advice itself is never negative: small scalars are what a prover multiplies fastest.
    """
    builder, shape = call.builder, call.tensor.shape
    known, wanted = call.tensor.interval, call.demand.interval
    if call.demand.splits:
        positive = builder.advice("quotient/1", shape, [a, b], 0)
        negative = builder.advice("shortfall/1", shape, [a, b])
        assert_signed(positive, negative, known, wanted)
        return Bounded(positive - negative, wanted, positive)
    quotient = builder.advice("quotient/1", shape, [a, b], wanted.low) + wanted.low
    assert_within(quotient, known, call.demand)
    return Bounded(quotient, wanted)
