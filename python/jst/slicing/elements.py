"""A number for every value of a graph, so that moving, tiling and linking are plain indexing."""

from collections.abc import Sequence

import numpy as np

from jst.circuit.demands import find_demands
from jst.circuit.subject import Subject
from jst.int64 import ops
from jst.int64.graph import Tensor
from jst.int64.interval import Interval
from jst.int64.movement import Movement
from jst.tensors import Array, Ints


class Elements:
    """`ids[tensor]` numbers a tensor's values. A view repeats the numbers of what it moves.

    The other tensors are origins. An input stands in for its own range check, so each of its
    values is checked by the slice that first reads it. A constant only gets numbers if a view or
    an output reads it.
    """

    def __init__(self, subject: Subject) -> None:
        tensors = subject.tensors
        demands = find_demands(tensors)
        self.ids: dict[Tensor, Ints] = {}
        self.origins: list[Tensor] = []
        self.intervals: list[Interval] = []
        self.count = 0
        starts = []
        moved = {x for tensor in tensors if is_view(tensor) for x in tensor.operands}
        moved.update(x for section in subject.results for x in subject.members[section.key])
        for tensor in tensors:
            if tensor.op is not None and is_view(tensor):
                self.ids[tensor] = tensor.op.evaluate(*(self.ids[x] for x in tensor.operands))
            elif tensor.value is None or tensor in moved:
                starts.append(self.count)
                self.count += tensor.size
                self.ids[tensor] = np.arange(starts[-1], self.count).reshape(tensor.shape)
                self.origins.append(tensor)
                self.intervals.append(
                    demands[tensor].interval if is_supplied(tensor) else tensor.interval
                )
        self.starts = np.array(starts, np.int64)

    def spread(self, values: Sequence[int]) -> Array:
        """A value for each origin, repeated for each of its elements."""
        return np.repeat(values, [origin.size for origin in self.origins])

    def by_origin(self, ids: Ints) -> list[tuple[int, Ints]]:
        """Rising `ids` in groups, each with the number of its origin."""
        origins, firsts = np.unique(np.searchsorted(self.starts, ids, "right") - 1, True)
        return list(zip(origins.tolist(), np.split(ids, firsts[1:]), strict=False))


def is_supplied(tensor: Tensor) -> bool:
    """Whether the prover supplies the tensor: an input, or a hashed weight."""
    return tensor.op is None and tensor.value is None


def is_view(tensor: Tensor) -> bool:
    """Whether the tensor only shows values of others."""
    if isinstance(tensor.op, ops.RangeCheck):
        return is_supplied(tensor.operands[0])
    return isinstance(tensor.op, Movement)


def is_computed(tensor: Tensor) -> bool:
    """Whether the tensor has values of its own that a gadget constrains."""
    return tensor.op is not None and not is_view(tensor)
