"""ONNX's ways to describe a sliding window, folded into explicit pads."""

from collections.abc import Sequence
from dataclasses import replace

from jst.quantize.real import UnsupportedError
from jst.tensors import Shape
from jst_ops.attributes import auto_padded
from jst_ops.window import Window


def window_of(
    spatial: Shape,
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    **others: object,
) -> Window:
    """The window that a node's attributes describe. Empty ones take their defaults."""
    if others:
        raise UnsupportedError(f"its attribute '{next(iter(others))}' is not supported")
    plain = Window.plain(*kernel)
    window = Window(
        plain.kernel,
        tuple(strides) or plain.strides,
        (tuple(pads) if auto_pad in ("NOTSET", "") else ()) or plain.pads,
        tuple(dilations) or plain.dilations,
    )
    lengths = {len(kernel), len(window.strides), len(window.dilations), len(window.pads) / 2}
    if lengths != {len(spatial)} or not spatial:
        raise UnsupportedError(f"its window does not have the {len(spatial)} axes of its input")
    if min(window.kernel + window.strides + window.dilations) < 1 or min(window.pads) < 0:
        raise UnsupportedError("its window has a negative pad, or a size or step below 1")
    return auto_padded(window, auto_pad, spatial)


def with_ceiling(window: Window, spatial: Shape) -> Window:
    """The window padded for `ceil_mode`: a last partial one counts unless it starts in padding."""
    rank = len(spatial)
    pads = list(window.pads)
    for axis, size in enumerate(spatial):
        stride, span = window.strides[axis], window.spans[axis]
        room = size + pads[axis] + pads[rank + axis] - span
        last = -(-room // stride) * stride
        if last >= size + pads[axis]:
            last -= stride
        pads[rank + axis] = max(pads[rank + axis] + last - room, 0)
    return replace(window, pads=tuple(pads))
