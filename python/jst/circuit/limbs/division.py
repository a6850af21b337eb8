"""Floor division of limbs: the quotient is advice, and the remainder is checked."""

from dataclasses import dataclass

import numpy as np

from jst.circuit import hints
from jst.circuit.gadgets.ranges import Bounded
from jst.circuit.gadgets.registry import Call, gadget
from jst.circuit.limbs.arithmetic import Arithmetic, Limbs
from jst.int64 import ops
from jst.int64.graph import Tensor
from jst.int64.interval import Interval
from jst.tensors import Array


@dataclass(frozen=True)
class QuotientLimb(ops.Elementwise):
    """What the hint `wide_quotient` gives for its `data`. Only `divide` makes it unique."""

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


def divide(make: Arithmetic, a: Limbs, b: Limbs, known: Interval) -> Limbs:
    """floor(a / b), which lies in `known`.

    Its limbs are digits, so each q has one spelling, and 0 ≤ a − q·b < b leaves only the floor.
    """
    quotient: Limbs = {}

    def add_limb(bounds: Interval, width: int) -> None:
        shift = len(quotient) * make.field.limb_bits
        op = QuotientLimb(bounds, (tuple(a), tuple(b), shift, width))
        quotient[shift] = make.apply(op, *a.values(), *b.values())

    while known.signed_bits > make.field.most_bits:
        width = make.field.limb_bits
        add_limb(Interval(0, (1 << width) - 1), width)
        known = Interval(known.low >> width, known.high >> width)
    add_limb(known, 0)
    remainder = make.subtract(a, make.product(ops.Mul(), quotient, b))
    make.require_natural(remainder)
    make.require_natural(make.add(make.subtract(b, remainder), make.constant(-1)))
    return quotient
