"""Runs a graph on several samples at once, so that each weight and each step is visited once.

A computed array has the samples along a first axis of its own, and a constant has no such axis.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from jst import progress
from jst.int64 import movement, ops
from jst.int64.evaluate import find_excess, result_of, scale_inputs
from jst.int64.graph import Graph, Tensor
from jst.quantize.real import Value
from jst.tensors import Array, Ints, Sample, Shape

Node = TypeVar("Node", Value, Tensor)

_WORTH_A_CALL, _LARGEST_ARRAY = 2**15, 2**23  # elements
_MOST_SAMPLES = 64


def batches(
    nodes: Sequence[Node], samples: Collection[Sample], description: str = ""
) -> Iterator[list[Sample]]:
    """The samples, in groups that are large enough to outweigh the weights and fit in memory."""
    sizes = [node.size for node in nodes if node.op is not None] or [1]
    stored = sum(node.size for node in nodes if node.op is None)
    wanted = max(_WORTH_A_CALL * len(sizes), 2 * stored) // max(sum(sizes), 1)
    count = max(min(wanted, _LARGEST_ARRAY // max(1, *sizes), _MOST_SAMPLES), 1)
    pending = progress.track(samples, description) if description else iter(samples)
    while batch := list(islice(pending, count)):
        yield batch


def run_batch(nodes: Sequence[Node], leaves: Mapping[Node, Array]) -> Iterator[tuple[Node, Array]]:
    """Every node that is not a leaf, with its array. Only those still to be read are kept."""
    last_reader = {operand: node for node in nodes for operand in node.operands}
    live = dict(leaves)
    for node in nodes:
        if node.op is not None:
            with np.errstate(all="ignore"):
                live[node] = _evaluate(node, [live[operand] for operand in node.operands])
            yield node, live[node]
        for operand in node.operands:
            if last_reader[operand] is node:
                live.pop(operand, None)


def evaluate_all(
    graph: Graph, samples: Collection[Sample], description: str = ""
) -> Iterator[tuple[Sample, dict[str, Ints] | None]]:
    """Each sample with the int64 graph's outputs, or with None if it is out of range."""
    for batch in batches(graph.tensors, samples, description):
        results = _outputs(graph, batch)
        if results is not None:
            for index, sample in enumerate(batch):
                yield sample, {name: array[index] for name, array in results.items()}
        else:
            for sample in batch:
                alone = _outputs(graph, [sample]) if len(batch) > 1 else None
                yield sample, alone and {name: array[0] for name, array in alone.items()}


def _outputs(graph: Graph, batch: Sequence[Sample]) -> dict[str, Ints] | None:
    scaled = [scale_inputs(graph, sample) for sample in batch]
    arrays = {x: x.value for x in graph.tensors if x.value is not None}
    arrays |= {p.tensor: np.stack([each[p.spec.name] for each in scaled]) for p in graph.inputs}
    wanted = {port.tensor for port in graph.outputs}
    for tensor, array in run_batch(graph.tensors, arrays):
        if isinstance(tensor.op, ops.RangeCheck) and find_excess(graph, tensor, array):
            return None
        if tensor in wanted:
            arrays[tensor] = array
    return {
        port.spec.name: np.broadcast_to(arrays[port.tensor], (len(batch), *port.tensor.shape))
        for port in graph.outputs
    }


def _evaluate(node: Node, arrays: list[Array]) -> Array:
    op: Any = node.op
    varies = [array.ndim > len(x.shape) for array, x in zip(arrays, node.operands, strict=True)]
    if not any(varies) or isinstance(op, ops.Lookup):
        return np.asarray(op.evaluate(*arrays))
    count = len(arrays[varies.index(True)])
    shape = (count, *node.shape)
    if not any(varies[1:]) and _takes_more_rows(op, arrays):
        x, *constants = arrays
        kept = x.shape[2:]
        if isinstance(op, ops.MatMul):
            kept, constants = x.shape[-1:], [constants[0], constants[1].ravel()]
        rows = x.reshape(int(np.prod(x.shape[: x.ndim - len(kept)])), *kept)
        if isinstance(node, Tensor):
            return result_of(node, [rows, *constants]).reshape(shape)
        return np.asarray(op.evaluate(rows, *constants)).reshape(shape)
    pairs, evaluate = list(zip(arrays, varies, strict=True)), op.evaluate
    if isinstance(op, ops.Elementwise | ops.MatMul):
        return np.asarray(evaluate(*(_widened(y, shape) if own else y for y, own in pairs)))
    stacked = [y if own else _repeated(y, count) for y, own in pairs]
    if isinstance(op, movement.Movement):
        return np.asarray(_shifted(op, shape).evaluate(*stacked))
    return np.stack([op.evaluate(*each) for each in zip(*stacked, strict=True)])


def _repeated(array: Array, count: int) -> Array:
    return np.broadcast_to(array, (count, *array.shape))


def _takes_more_rows(op: object, arrays: Sequence[Array]) -> bool:
    """Whether the samples can pass for further rows, or images, of the first operand."""
    if isinstance(op, ops.MatMul):
        _, weights, bias = arrays
        return weights.ndim == 2 and bias.size == max(bias.shape[-1:], default=1)
    return isinstance(op, ops.Conv | ops.MaxPool)


def _widened(array: Array, shape: Shape) -> Array:
    """The array with the axes that broadcasting would add, after that of the samples."""
    return array.reshape(len(array), *[1] * (len(shape) - array.ndim), *array.shape[1:])


def _shifted(op: movement.Movement, shape: Shape) -> Any:
    """The same movement, behind a new first axis."""
    match op:
        case movement.Transpose(perm):
            return movement.Transpose((0, *(axis + 1 for axis in perm)))
        case movement.Concat(axis):
            return movement.Concat(axis + 1)
        case movement.Take(axis, indices):
            return movement.Take(axis + 1, indices)
    return movement.Reshape(shape)
