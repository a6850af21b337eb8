"""Running a graph in numpy, with the kernels' own arithmetic."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from jst.encoding import Encoding
from jst.int64.graph import Graph, Port, Tensor
from jst.int64.inputs import encode_input, take_input
from jst.int64.narrow import is_narrow
from jst.int64.ops import Conv, MatMul, RangeCheck
from jst.int64.overflow import Excess, Given, find_excess, out_of_range
from jst.tensors import Array, Ints, Sample, TensorSpec


def scale_inputs(graph: Graph, sample: Sample) -> dict[str, Ints]:
    """Each input's integers, with the lowest int64 where a value has none."""
    return {
        port.spec.name: encode_input(take_input(port, sample), port.encoding)
        for port in graph.inputs
    }


def trace(graph: Graph, sample: Sample) -> Iterator[tuple[Tensor, Ints]]:
    """Every tensor with its value, in the order of `graph.tensors`. Raises OutOfRangeError."""
    given = [(take_input(port, sample), port) for port in graph.inputs]
    inputs = {port.tensor: encode_input(x, port.encoding) for x, port in given}
    for tensor, value in _unchecked(graph, inputs, np.int64):
        if excess := find_excess(graph, tensor, value, given):
            raise out_of_range(excess, _all_excesses(graph, given), given)
        yield tensor, value


def evaluate(graph: Graph, sample: Sample) -> dict[str, Ints]:
    """The outputs by name. Raises OutOfRangeError."""
    wanted = {port.tensor for port in graph.outputs}
    values = {tensor: value for tensor, value in trace(graph, sample) if tensor in wanted}
    return {p.spec.name: np.array(values[p.tensor], np.int64, order="C") for p in graph.outputs}


def check_ranges(graph: Graph, sample: Sample) -> None:
    """Raise OutOfRangeError at any check that `sample` decides. It may lack some inputs."""
    given = tuple(port for port in graph.inputs if port.spec.name in sample)
    undecided = {port.tensor for port in graph.inputs} - {port.tensor for port in given}
    checks = []
    for x in graph.tensors:
        if undecided.intersection(x.operands):
            undecided.add(x)
        elif isinstance(x.op, RangeCheck):
            checks.append(Port(TensorSpec("", np.dtype(np.int64), x.shape), Encoding(), x))
    for _ in trace(Graph(given, tuple(checks), graph.notes), sample):
        pass


def _unchecked(
    graph: Graph, inputs: Mapping[Tensor, Array], dtype: type[np.generic]
) -> Iterator[tuple[Tensor, Array]]:
    """Every tensor with its value. Only those that are still to be read are kept."""
    last_reader = {operand: tensor for tensor in graph.tensors for operand in tensor.operands}
    live: dict[Tensor, Array] = {}
    for tensor in graph.tensors:
        if tensor.op is not None:
            value = result_of(tensor, [live[operand] for operand in tensor.operands])
        elif tensor.value is None:
            value = inputs[tensor]
        else:
            value = tensor.value if is_narrow(tensor.value) else np.asarray(tensor.value, dtype)
        for operand in tensor.operands:
            if last_reader[operand] is tensor:
                live.pop(operand, None)
        if tensor in last_reader:
            live[tensor] = value
        yield tensor, value


def result_of(tensor: Tensor, operands: list[Array]) -> Array:
    """The value of a tensor that has an `op`, given those of its operands."""
    assert tensor.op is not None
    if isinstance(tensor.op, Conv | MatMul) and operands[0].dtype == np.int64:
        x, weights, _ = tensor.operands
        if weights.value is not None:
            return tensor.op.weigh(operands[0], x.interval.peak, weights, operands[2])
    return tensor.op.evaluate(*operands)


def _all_excesses(graph: Graph, given: Given) -> list[Excess]:
    """The checks that fail when the run goes on regardless, in float64, which cannot wrap."""
    found = []
    with np.errstate(all="ignore"), suppress(IndexError):
        inputs = {port.tensor: _unbounded(x, port) for x, port in given}
        for tensor, value in _unchecked(graph, inputs, np.float64):
            if excess := find_excess(graph, tensor, value, given):
                found.append(excess)
    return found


def _unbounded(x: Array, port: Port) -> Array:
    if port.encoding.words or port.encoding.ordinal:
        return encode_input(x, port.encoding).astype(float)
    return np.asarray(np.rint(x.astype(float) * port.scale))
