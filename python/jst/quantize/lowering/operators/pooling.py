"""Pools."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jst.quantize.algebra import conv, lookup, max_pool, reshape, take
from jst.quantize.lowering.compare import arg_max
from jst.quantize.lowering.layout import compact, positions
from jst.quantize.lowering.registry import Node, lowers
from jst.quantize.lowering.sums import largest, mean, total
from jst.quantize.lowering.windows import window_of, with_ceiling
from jst.quantize.real import UnsupportedError, Value, lift
from jst.tensors import Array, Shape
from jst_ops.window import Window


@lowers("MaxPool")
def _max_pool(
    x: Value, *, node: Node, ceil_mode: int = 0, storage_order: int = 0, **sliding: Any
) -> list[Value]:
    window = _pool_window(x, **sliding)
    window = with_ceiling(window, x.shape[2:]) if ceil_mode else window
    y = max_pool(x, window)
    return [y, _winners(x, window, y.shape, storage_order)] if node.needs(1) else [y]


@lowers("AveragePool")
def _average_pool(
    x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any
) -> Value:
    stated = _pool_window(x, **sliding)
    window = with_ceiling(stated, x.shape[2:]) if ceil_mode else stated
    overhangs = (np.array(window.pads) > stated.pads).any()
    if count_include_pad and overhangs and window.spans != window.kernel:
        raise UnsupportedError("runtimes disagree on how to count a dilated window past its pads")
    counted = np.minimum(stated.pads, window.pads) * bool(count_include_pad)
    counts = _counts(x.shape[2:], window, counted.tolist())
    if counts.constant is not None and not counts.constant.all():
        raise UnsupportedError("a pooling window holds only padding")
    return _window_sums(x, window) / counts


@lowers("GlobalAveragePool")
def _global_average_pool(x: Value) -> Value:
    return mean(x, range(2, x.rank))


@lowers("GlobalMaxPool")
def _global_max_pool(x: Value) -> Value:
    return largest(x, range(2, x.rank))


def _pool_window(
    x: Value, kernel_shape: Sequence[int], auto_pad: str = "NOTSET", **sliding: Any
) -> Window:
    window = window_of(x.shape[2:], kernel_shape, auto_pad=auto_pad, **sliding)
    if auto_pad.startswith("SAME") and window.spans != window.kernel:
        raise UnsupportedError("runtimes disagree on auto_pad with dilations; state the pads")
    return window


def _winners(x: Value, window: Window, shape: Shape, storage_order: int) -> Value:
    """Where in x the first maximum of each window lies, counted as `storage_order` says."""
    spatial, planes = x.shape[2:], x.shape[0] * x.shape[1]
    places = _window_places(spatial, window, shape[2:])
    winner = arg_max(take(reshape(x, (planes, -1)), places, 1), 2)
    stored = positions(spatial[::-1]).T if storage_order else positions(spatial)
    within = lookup(winner + positions(places.shape)[:, :1], stored.ravel()[places].ravel())
    return reshape(within + stored.size * np.arange(planes)[:, None, None], shape)


def _window_places(spatial: Shape, window: Window, pooled: Shape) -> Array:
    """A row of places for each window, in which its first element stands in for the padding."""
    rank = len(spatial)
    pads = list(zip(window.pads[:rank], window.pads[rank:], strict=True))
    padded = np.pad(positions(spatial), pads, constant_values=-1)
    corners = np.indices(pooled).reshape(rank, -1, 1) * np.reshape(window.strides, (-1, 1, 1))
    taps = np.indices(window.kernel).reshape(rank, 1, -1) * np.reshape(window.dilations, (-1, 1, 1))
    places = padded[tuple(corners + taps)]
    first = np.where(places < 0, padded.size, places).min(axis=1, keepdims=True)
    return np.asarray(np.where(places < 0, first, places))


def _window_sums(x: Value, window: Window) -> Value:
    if window.kernel == window.spans == x.shape[2:] and not any(window.pads):
        return total(x, range(2, x.rank))
    channels = x.shape[1]
    ones = np.ones((channels, 1, *window.kernel), np.int64)
    return conv(x, ones, np.zeros(channels, np.int64), window, channels)


def _counts(spatial: Shape, window: Window, counted: Sequence[int]) -> Value:
    """How many elements each window covers, when that much of its padding counts too."""
    rank = len(spatial)
    ones = np.ones((1, 1, *np.add(spatial, counted[:rank]) + counted[rank:]), np.int64)
    rest = tuple(pad - part for pad, part in zip(window.pads, counted, strict=True))
    return compact(_window_sums(lift(ones), replace(window, pads=rest)))
