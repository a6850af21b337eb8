"""Keeping every equation inside a narrow field, in a way that the wrap check can see.

That check knows a tensor by its assertions only, which often allow a little more than its derived
interval. Where the difference could matter, the interval is asserted.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jst.circuit import integers
from jst.circuit.builder import Builder
from jst.circuit.field import Field
from jst.circuit.gadgets.ranges import ANYTHING, Bounded, Demand
from jst.circuit.gadgets.tables import table_domain
from jst.circuit.program import Contraction, Convolution
from jst.circuit.wrap.bounds import Bounds
from jst.int64 import ops
from jst.int64.graph import Tensor


def has_room(field: Field, tensor: Tensor, peaks: Sequence[int]) -> bool:
    """Whether the gadget of `tensor` is safe on operands of these magnitudes."""
    return max(_magnitude(tensor, peaks), *peaks) <= 1 << field.most_bits


def _magnitude(tensor: Tensor, peaks: Sequence[int]) -> int:
    """A bound on the largest sum or product in the gadget, were nothing to cancel."""
    op, operands = tensor.op, tensor.operands
    match op:
        case ops.Add():
            return sum(peaks)
        case ops.Mul():
            return peaks[0] * peaks[1]
        case ops.MatMul() | ops.Conv():
            a, b, _ = operands
            form = Convolution(op.window, op.group) if isinstance(op, ops.Conv) else Contraction()
            bound = integers.product_bound(form, b.shape, (peaks[0], peaks[1]), (a.value, b.value))
            return bound + peaks[2]
        case ops.Between(positions):
            return 4 * (positions.size + 1) * max(peaks)
        case ops.Divide():
            return 2 * tensor.interval.peak * peaks[1]
        case ops.Lookup() if operands[1].value is None:
            return operands[1].shape[0] * peaks[1]
        case ops.Piecewise(edges, values, slopes):
            rise = integers.peak(slopes) * 2 * max(np.diff(edges.astype(object)))
            return max(integers.peak(values) + int(rise), 2 * integers.peak(edges))
    return 0


class Room:
    """Watches what the wrap check will know of a growing program."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._bounds = builder, Bounds(builder.field.prime)

    def make(self, tensor: Tensor, wires: dict[Tensor, Bounded], demand: Demand) -> Demand:
        """Assert the operands' intervals if need be, and return the demand that is safe."""
        if isinstance(tensor.op, ops.RangeCheck):
            return demand
        peaks = self._peaks(tensor, wires)
        crowded = not has_room(self._builder.field, tensor, peaks)
        for operand, peak in dict(zip(tensor.operands, peaks, strict=True)).items():
            x = wires[operand]
            if crowded and peak > x.interval.peak:
                self._builder.assert_range(x.wire, x.interval.low, x.interval.high)
                wires[operand] = replace(x, wire=self._builder.wire(x.wire.ref))
        divisor = tensor.op.divisor if isinstance(tensor.op, ops.Rescale) else 1
        if isinstance(tensor.op, ops.Divide):
            divisor = self._peaks(tensor, wires)[1]
        if demand.tabled.peak * divisor > 1 << self._builder.field.most_bits:
            return replace(demand, tabled=ANYTHING)  # The table would allow too large a quotient.
        return demand

    def _peaks(self, tensor: Tensor, wires: dict[Tensor, Bounded]) -> list[int]:
        self._bounds.follow(self._builder.instructions)
        peaks = [wires[operand].wire.peak(self._peak) for operand in tensor.operands]
        if (domain := table_domain(tensor)) and peaks[0] >= ANYTHING.peak:
            peaks[0] = domain.peak  # The table itself will bound it.
        return peaks

    def _peak(self, ref: int) -> int:
        return (self._bounds[ref] or ANYTHING).peak
