"""What each tensor's readers need of it, so that one decomposition can serve them all."""

from collections.abc import Sequence
from dataclasses import replace

from jst.circuit.gadgets.ranges import Demand
from jst.circuit.gadgets.tables import table_domain
from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.graph import Tensor


def find_demands(tensors: Sequence[Tensor]) -> dict[Tensor, Demand]:
    """The demand on every tensor. A range check passes its own on to its operand.

    Every range check must hold for a run to succeed, so it may be enforced for all readers.
    """
    demands = {tensor: Demand(tensor.interval) for tensor in tensors}
    for tensor in reversed(tensors):
        if not tensor.operands:
            continue
        operand = tensor.operands[0]
        demand = demands[operand]
        if isinstance(tensor.op, ops.RangeCheck):
            demands[operand] = _both(demand, demands[tensor], tensor.op.subject)
        elif isinstance(tensor.op, ops.Relu):
            demands[operand] = replace(demand, rectified=True)
        elif domain := table_domain(tensor):
            demands[operand] = replace(demand, tabled=demand.tabled & domain)
    return demands


def _both(a: Demand, b: Demand, subject: str) -> Demand:
    interval = a.interval & b.interval
    if interval.low > interval.high:
        raise ModelError(f"No value of '{subject}' can pass all of its range checks.")
    return Demand(interval, a.rectified or b.rectified, a.tabled & b.tabled)
