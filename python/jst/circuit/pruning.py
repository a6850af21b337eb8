"""Computing only the rows of each tensor that a statement needs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from jst.int64 import movement, ops
from jst.int64.graph import Op, Reach, Tensor, walk
from jst.tensors import Ints, Shape

Rows = tuple[Ints, ...]
"""Rising indices along each axis. They stand for all of their combinations."""


def prune(roots: Sequence[Tensor]) -> list[Tensor]:
    """Tensors with the values of `roots`. What they do not read is left out, checks included.

    What the prover supplies stays as it is, and so does the range check of an input.
    """
    tensors, kept = walk(roots), {root: _all(root.shape) for root in roots}
    reads: dict[Tensor, list[Rows | None]] = {}
    for tensor in reversed(tensors):
        if tensor in kept and _is_fixed(tensor):
            kept[tensor] = _all(tensor.shape)
        elif tensor in kept:
            kept[tensor], reads[tensor] = _needs(tensor, kept[tensor])
            _keep(kept, tensor.operands, reads[tensor])
    made = {tensor: tensor for tensor in kept}
    for tensor in filter(reads.__contains__, tensors):
        pairs = zip(tensor.operands, reads[tensor], strict=True)
        operands = tuple(_cut(made[x], kept[x], rows) for x, rows in pairs if rows is not None)
        made[tensor] = _remade(tensor, kept[tensor], reads[tensor], operands)
    return [made[root] for root in roots]


def count_read(roots: Sequence[Tensor]) -> dict[Tensor, int]:
    """The tensors on which `roots` depend, each with the size of the rows that are read of it."""
    kept, counts = {root: _all(root.shape) for root in roots}, {}
    for tensor in reversed(walk(roots)):
        if tensor in kept and (count := math.prod(_shape(kept[tensor]))):
            counts[tensor] = count
            # A result that can have one value only reads nothing, unless a check forces that value.
            is_settled = tensor.interval.low == tensor.interval.high
            if isinstance(tensor.op, ops.RangeCheck) or (tensor.op and not is_settled):
                _keep(kept, tensor.operands, _needs(tensor, kept[tensor])[1])
    return counts


def _keep(kept: dict[Tensor, Rows], operands: Sequence[Tensor], reads: list[Rows | None]) -> None:
    for operand, rows in zip(operands, reads, strict=True):
        if rows is not None:
            kept[operand] = _union(rows, kept[operand]) if operand in kept else rows


def _is_fixed(tensor: Tensor) -> bool:
    if isinstance(tensor.op, ops.RangeCheck):
        return tensor.operands[0].op is None
    return tensor.op is None


def _needs(tensor: Tensor, wanted: Rows) -> tuple[Rows, list[Rows | None]]:
    """The rows that are computed for the `wanted` ones, and those that each operand gives."""
    if isinstance(tensor.op, movement.Movement):
        return wanted, _moved_rows(tensor, wanted)
    computed, reads = list(_all(tensor.shape)), [list(_all(x.shape)) for x in tensor.operands]
    for axis, each in tensor.reaches.items():
        if all(reach is None or reach == Reach(reach.axis) for reach in each):
            computed[axis] = wanted[axis]
            for rows, reach in zip(reads, each, strict=True):
                if reach is not None:
                    rows[reach.axis] = wanted[axis]
    return tuple(computed), [tuple(rows) for rows in reads]


def _moved_rows(tensor: Tensor, wanted: Rows) -> list[Rows | None]:
    """The rows of each operand that end up in the `wanted` ones, or None if no element does."""
    if _shape(wanted) == tensor.shape and not isinstance(tensor.op, movement.Take):
        return [_all(x.shape) for x in tensor.operands]
    read = np.zeros(sum(x.size for x in tensor.operands), bool)
    read[_route(tensor, wanted)] = True
    found: list[Rows | None] = []
    for numbers in _numbers(tensor):
        mask, axes = read[numbers], set(range(numbers.ndim))
        rows = (np.flatnonzero(mask.any(tuple(axes - {axis}))) for axis in range(numbers.ndim))
        found.append(tuple(rows) if mask.any() or not read.any() else None)
    return found


def _remade(
    tensor: Tensor, rows: Rows, reads: Sequence[Rows | None], operands: tuple[Tensor, ...]
) -> Tensor:
    """The `rows` of `tensor`, from `operands` that hold just what it `reads`."""
    shape, old = _shape(rows), [x.shape for x in tensor.operands]
    is_whole = shape == tensor.shape and [x.shape for x in operands] == old
    if is_whole or not isinstance(tensor.op, movement.Movement):
        same = is_whole and operands == tensor.operands
        return tensor if same else replace(tensor, shape=shape, operands=operands)
    pairs = zip(_numbers(tensor), reads, strict=True)
    held = np.concatenate([np.ravel(x[np.ix_(*each)]) for x, each in pairs if each is not None])
    flat = [_view(movement.Reshape((x.size,)), x) for x in operands]
    joined = _view(movement.Concat(0), *flat) if len(flat) > 1 else flat[0]
    take = movement.Take(0, np.asarray(np.searchsorted(held, _route(tensor, rows))))
    return replace(tensor, shape=shape, op=take, operands=(joined,))


def _cut(x: Tensor, held: Rows, wanted: Rows) -> Tensor:
    """The `wanted` rows, of a tensor that has the `held` ones."""
    for axis, (have, want) in enumerate(zip(held, wanted, strict=True)):
        if len(want) < len(have):
            x = _view(movement.Take(axis, np.searchsorted(have, want)), x)
    return x


def _view(op: Op, *operands: Tensor) -> Tensor:
    shape, interval = op.shape(*(x.shape for x in operands)), op.interval(*operands)
    values = [x.value for x in operands if x.value is not None]
    if len(values) == len(operands):
        return Tensor(shape, interval, value=op.evaluate(*values))
    return Tensor(shape, interval, op, operands, layer=operands[0].layer)


def _route(tensor: Tensor, rows: Rows) -> Ints:
    """The `_numbers` of the elements that a movement puts in these rows."""
    assert tensor.op is not None
    return np.asarray(tensor.op.evaluate(*_numbers(tensor))[np.ix_(*rows)])


def _numbers(tensor: Tensor) -> list[Ints]:
    """The operands' elements, numbered in order."""
    starts = accumulate((x.size for x in tensor.operands), initial=0)
    pairs = zip(tensor.operands, starts, strict=False)
    return [np.arange(start, start + x.size).reshape(x.shape) for x, start in pairs]


def _union(a: Rows, b: Rows) -> Rows:
    pairs = zip(a, b, strict=True)
    return tuple(np.flatnonzero(np.bincount(np.concatenate(pair))) for pair in pairs)


def _all(shape: Shape) -> Rows:
    return tuple(np.arange(size) for size in shape)


def _shape(rows: Rows) -> Shape:
    return tuple(map(len, rows))
