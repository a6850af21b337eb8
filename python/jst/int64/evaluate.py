"""Running a graph in numpy, with the kernels' own arithmetic."""

from collections.abc import Iterator

import numpy as np

from jst.int64.graph import Graph, Tensor
from jst.int64.inputs import scale_input, take_input
from jst.int64.ops import RangeCheck
from jst.int64.overflow import check_range
from jst.tensors import Ints, Sample


def scale_inputs(graph: Graph, sample: Sample) -> dict[str, Ints]:
    """Each input as round-half-even(real × scale), or the lowest int64 where that has no form."""
    return {
        port.spec.name: scale_input(take_input(port, sample), port.scale) for port in graph.inputs
    }


def trace(graph: Graph, sample: Sample) -> Iterator[tuple[Tensor, Ints]]:
    """Every tensor with its value, in the order of `graph.tensors`. Raises OutOfRangeError."""
    given = {port.tensor: (take_input(port, sample), port.scale) for port in graph.inputs}
    live = {tensor: scale_input(*real) for tensor, real in given.items()}
    last_reader = {operand: tensor for tensor in graph.tensors for operand in tensor.operands}
    for tensor in graph.tensors:
        if tensor.op is None:
            value = live[tensor] if tensor.value is None else tensor.value
        else:
            value = tensor.op.evaluate(*(live[operand] for operand in tensor.operands))
        if isinstance(tensor.op, RangeCheck):
            check_range(tensor, value, given.get(tensor.operands[0]))
        for operand in tensor.operands:
            if last_reader[operand] is tensor:
                live.pop(operand, None)
        if tensor in last_reader:
            live[tensor] = value
        yield tensor, value


def evaluate(graph: Graph, sample: Sample) -> dict[str, Ints]:
    """The outputs by name. Raises OutOfRangeError."""
    wanted = {port.tensor for port in graph.outputs}
    values = {tensor: value for tensor, value in trace(graph, sample) if tensor in wanted}
    return {port.spec.name: np.array(values[port.tensor]) for port in graph.outputs}
