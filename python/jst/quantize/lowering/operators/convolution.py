"""Convolutions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jst.quantize.algebra import conv, reshape, take, transpose
from jst.quantize.lowering.layout import along, take_or_fill
from jst.quantize.lowering.registry import lowers
from jst.quantize.lowering.windows import window_of
from jst.quantize.real import UnsupportedError, Value
from jst_ops.attributes import split_pads
from jst_ops.window import Window


@lowers("Conv", note="any number of spatial axes")
def convolve(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **sliding: Any,
) -> Value:
    """ONNX's Conv."""
    window = window_of(x.shape[2:], kernel_shape or w.shape[2:], **sliding)
    return _biased_conv(x, w, b, window, group)


@lowers("ConvTranspose")
def _conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **sliding: Any,
) -> Value:
    spatial, rank = np.array(x.shape[2:]), x.rank - 2
    window = window_of(x.shape[2:], kernel_shape or w.shape[2:], **sliding)
    full = (spatial - 1) * window.strides + window.spans + (output_padding or 0)
    crop = window.pads
    if output_shape or auto_pad.startswith("SAME"):
        wanted = np.array(output_shape[-rank:]) if output_shape else spatial * window.strides
        crop = split_pads(np.maximum(full - wanted, 0).tolist(), auto_pad)
        sizes = wanted if output_shape else np.minimum(wanted, full)
    else:
        sizes = full - crop[:rank] - crop[rank:]
    if sizes.min() < 1:
        raise UnsupportedError("its pads leave no output")
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
        places = np.arange(sizes[axis] + span - 1) + crop[axis] - (span - 1)
        x = take_or_fill(x, np.where(places % stride, -1, places // stride), axis + 2)
    ordinary = Window(window.kernel, (1,) * rank, (0,) * 2 * rank, window.dilations)
    return _biased_conv(x, _mirrored(w, group), b, ordinary, group)


def _biased_conv(x: Value, w: Value, b: Value | None, window: Window, group: int) -> Value:
    if b is not None and b.constant is not None:
        return conv(x, w, b, window, group)
    result = conv(x, w, np.zeros(w.shape[0], np.int64), window, group)
    return result if b is None else result + along(b, 1, x.rank)


def _mirrored(w: Value, group: int) -> Value:
    """The kernel reversed, with input and output channels swapped within each group."""
    inputs, outputs, *kernel = w.shape
    grouped = transpose(reshape(w, (group, inputs // group, outputs, -1)), (0, 2, 1, 3))
    reverse = take(grouped, range(grouped.shape[3])[::-1], 3)
    return reshape(reverse, (group * outputs, inputs // group, *kernel))
