"""Pools."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jst.quantize.algebra import conv, max_pool
from jst.quantize.lowering.layout import compact
from jst.quantize.lowering.registry import lowers
from jst.quantize.lowering.sums import largest, mean, total
from jst.quantize.lowering.windows import window_of, with_ceiling
from jst.quantize.real import UnsupportedError, Value, lift
from jst.tensors import Shape
from jst_ops.window import Window


@lowers("MaxPool", note="without the output of indices")
def _max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
) -> Value:
    window = _pool_window(x, kernel_shape, strides, pads, dilations, auto_pad)
    return max_pool(x, with_ceiling(window, x.shape[2:]) if ceil_mode else window)


@lowers("AveragePool")
def _average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    stated = _pool_window(x, kernel_shape, strides, pads, dilations, auto_pad)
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
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    auto_pad: str,
) -> Window:
    window = window_of(x.shape[2:], kernel, strides, pads, dilations, auto_pad)
    if auto_pad.startswith("SAME") and window.spans != window.kernel:
        raise UnsupportedError("runtimes disagree on auto_pad with dilations; state the pads")
    return window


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
