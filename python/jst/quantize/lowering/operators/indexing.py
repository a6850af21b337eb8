"""Gathering and scattering.

A computed index outside its axis is a named error."""

import operator
from collections.abc import Callable

import numpy as np

from jst.quantize.algebra import (
    concat,
    lookup,
    matmul,
    maximum,
    require,
    reshape,
    step,
    take,
    transpose,
)
from jst.quantize.lowering.compare import minimum, one_hot, where
from jst.quantize.lowering.integers import divide_down, truncate
from jst.quantize.lowering.layout import axis_of, move_axis, positions, route
from jst.quantize.lowering.registry import Node, lowers
from jst.quantize.lowering.sums import total
from jst.quantize.real import Value, lift
from jst.tensors import Array

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "none": lambda _, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
}


@lowers("Gather", note="computed indices into a constant are a lookup")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    """ONNX's Gather."""
    axis = axis_of(axis, x.rank)
    if indices.constant is not None:
        return take(x, indices.constant, axis)
    rows = move_axis(x, axis, 0)
    index = _from_front(indices, x.shape[axis])
    if x.constant is not None:
        picked = lookup(index, rows)
    else:
        hot = one_hot(reshape(index, (-1, 1)), x.shape[axis])
        flat = matmul(hot, reshape(rows, (x.shape[axis], -1)))
        picked = reshape(flat, index.shape + rows.shape[1:])
    count = index.rank
    before, after = range(count, count + axis), range(count + axis, picked.rank)
    return transpose(picked, [*before, *range(count), *after])


@lowers("GatherElements")
def _gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.rank)
    if indices.constant is not None:
        return route(x, _element_places(x, indices.constant, axis))
    size = x.shape[axis]
    index = _from_front(indices, size)
    starts = _element_places(x, np.zeros(index.shape, np.int64), axis)
    stride = int(np.prod(x.shape[axis + 1 :]))
    if x.constant is not None:
        return lookup(index * stride + starts, x.constant.ravel())
    candidates = route(x, starts[..., None] + stride * np.arange(size))
    hot = one_hot(reshape(index, (*index.shape, 1)), size)
    return reshape(total(candidates * hot, [-1]), index.shape)


@lowers("GatherND")
def _gather_nd(x: Value, indices: Array, *, batch_dims: int = 0) -> Value:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return route(x, positions(x.shape)[(*batches, *np.moveaxis(indices, -1, 0))])


@lowers("ScatterND")
def _scatter_nd(
    x: Value, indices: Array, updates: Value, *, node: Node, reduction: str = "none"
) -> Value:
    places = positions(x.shape)[tuple(np.moveaxis(indices, -1, 0))]
    return _scatter(x, np.broadcast_to(places, updates.shape), updates, reduction, node)


@lowers("ScatterElements")
def _scatter_elements(
    x: Value, indices: Array, updates: Value, *, node: Node, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, _element_places(x, indices, axis_of(axis, x.rank)), updates, reduction, node)


@lowers("OneHot")
def _one_hot(indices: Value, depth: Array, values: Array, *, axis: int = -1) -> Value:
    count, index = int(depth.item()), truncate(indices)
    hot = one_hot(reshape(_wrapped(index, count), (*index.shape, 1)), count)
    off, on = values.tolist()
    return move_axis(hot if (off, on) == (0, 1) else where(hot, on, off), -1, axis)


def _wrapped(index: Value, size: int) -> Value:
    return index + size * (1 - step(index))


def _from_front(index: Value, size: int) -> Value:
    return require(_wrapped(index, size), 0, size - 1)


def _element_places(x: Value, indices: Array, axis: int) -> Array:
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices
    return np.asarray(positions(x.shape)[tuple(grid)])


def _scatter(x: Value, places: Array, updates: Value, reduction: str, node: Node) -> Value:
    """x with updates combined into these places. A place named n times takes n rounds."""
    if reduction == "mean":
        sums = _scatter(x, places, updates, "add", node)
        counts = lift(1 + np.bincount(places.ravel(), minlength=x.size).reshape(x.shape))
        return divide_down(sums, counts) if node.output_type().is_integer() else sums / counts
    if places.size != updates.size:
        raise ValueError(f"{places.size} places do not take {updates.size} updates")
    flat, pending = reshape(x, (x.size,)), np.arange(places.size)
    while pending.size:
        targets, first = np.unique(places.ravel()[pending], return_index=True)
        new = _COMBINE[reduction](take(flat, targets, 0), route(updates, pending[first]))
        order = np.arange(x.size)
        order[targets] = x.size + np.arange(targets.size)
        flat, pending = take(concat([flat, new], 0), order, 0), np.delete(pending, first)
    return reshape(flat, x.shape)
