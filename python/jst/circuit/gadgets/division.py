"""Floor division, which also serves as the range check and the Relu that follow it."""

from jst.circuit.gadgets.ranges import (
    Bounded,
    all_ones,
    assert_natural,
    assert_signed,
    assert_within,
)
from jst.circuit.gadgets.site import Site, gadget
from jst.circuit.wire import Wire
from jst.int64 import ops
from jst.int64.interval import Interval


@gadget(ops.Rescale)
def rescale(op: ops.Rescale, site: Site) -> Bounded:
    """A bounded quotient q, with x − q·d in [0, d).

    All terms are small, so x = q·d + r holds over the integers, where only the floor fits.
    """
    (x,) = site.operands
    known, divisor = site.tensor.interval, int(op.divisor)
    if divisor == 1:
        return x
    if known.low == known.high:
        return site.result(site.builder.lift(known.low))
    if known == Interval(-1, 0):
        # Only the sign is asked for, which any divisor above the operand gives.
        divisor = min(divisor, 1 + all_ones(max(-x.interval.low - 1, x.interval.high, 0)))
    quotient = _quotient(site, x.wire, site.builder.lift(divisor))
    site.builder.assert_range(x.wire - quotient.wire * divisor, 0, divisor - 1)
    return quotient


@gadget(ops.Divide)
def divide(op: ops.Divide, site: Site) -> Bounded:
    """A bounded quotient q, with r = a − q·b and b − 1 − r both small and not negative.

    As in `rescale`, nothing wraps, and 0 ≤ r < b leaves only the floor.
    """
    a, b = site.operands
    quotient = _quotient(site, a.wire, b.wire)
    remainder = a.wire - quotient.wire * b.wire
    assert_natural(remainder, b.interval.high - 1)
    assert_natural(b.wire - 1 - remainder, b.interval.high - 1)
    return quotient


def _quotient(site: Site, a: Wire, b: Wire) -> Bounded:
    """Advice for floor(a / b), bounded as its readers demand.

    The advice itself is never negative: small scalars are what a prover multiplies fastest.
    """
    builder, shape = site.builder, site.tensor.shape
    known, wanted = site.tensor.interval, site.demand.interval
    if site.demand.splits:
        positive = builder.advice("quotient/1", shape, [a, b], 0)
        negative = builder.advice("shortfall/1", shape, [a, b])
        assert_signed(positive, negative, known, wanted)
        return Bounded(positive - negative, wanted, positive)
    quotient = builder.advice("quotient/1", shape, [a, b], wanted.low) + wanted.low
    assert_within(quotient, known, site.demand)
    return Bounded(quotient, wanted)
