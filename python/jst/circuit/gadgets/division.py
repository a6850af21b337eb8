"""Floor division, which also serves as the range check and the Relu that follow it."""

from jst.circuit.gadgets.ranges import (
    Bounded,
    all_ones,
    assert_natural,
    assert_signed,
    assert_within,
)
from jst.circuit.gadgets.registry import Call, gadget
from jst.circuit.wire import Wire
from jst.int64 import ops
from jst.int64.interval import Interval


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
