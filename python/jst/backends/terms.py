"""Bilinear forms spelled out as sums of products."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jst.circuit import integers
from jst.circuit.program import BilinearForm, Contraction, Convolution
from jst.tensors import Array, Ints, Shape
from jst_ops.window import Window

PADDING = -1


def align(form: BilinearForm, a: Array, b: Array) -> tuple[Array, Array]:
    """Arrange the operands so that (a × b).sum(-1) lists form(a, b) in order."""
    if isinstance(form, Contraction):
        return a[..., :, None, :], b.swapaxes(-1, -2)[..., None, :, :]
    if isinstance(form, Convolution):
        patches = np.moveaxis(windows(a, form.window), 2, 1)
        patches = patches.reshape(*patches.shape[:2], form.group, -1).swapaxes(1, 2)
        return patches[:, :, None], b.reshape(form.group, len(b) // form.group, 1, -1)
    return a[..., None], b[..., None]


def taps(form: BilinearForm, a: Shape, b: Shape) -> tuple[Ints, Ints]:
    """Flat positions i and j, both [results, terms], with form(a, b) = Σ a[i] × b[j] in each row.

    An i of PADDING stands for 0.
    """
    i, j = (np.arange(math.prod(shape)).reshape(shape) for shape in (a, b))
    i, j = align(form, i - PADDING, j)
    i, j = np.broadcast_arrays(i + PADDING, j)
    shape = math.prod(integers.bilinear_shape(form, a, b)), i.shape[-1]
    return i.reshape(shape), j.reshape(shape)


def fan_in(form: BilinearForm, b: Shape) -> int:
    """The number of terms in each result."""
    if isinstance(form, Convolution):
        return math.prod(b[1:])
    return b[-2] if isinstance(form, Contraction) else 1


def windows(x: Array, window: Window) -> Array:
    """[N, C, positions, kernel offsets]. Padding is 0, both as a constant and as a cell."""
    padded = np.zeros(window.padded(x.shape), x.dtype)
    inside = (slice(a, a + size) for a, size in zip(window.pads, x.shape[2:], strict=False))
    padded[(slice(None), slice(None), *inside)] = x
    return slide(padded, window)


def slide(padded: Array, window: Window) -> Array:
    """Replace the spatial axes by [positions, kernel offsets]."""
    rank = len(window.kernel)
    views = sliding_window_view(padded, window.spans, axis=tuple(range(-rank, 0)))
    steps = (slice(None, None, step) for step in (*window.strides, *window.dilations))
    met = views[(*[slice(None)] * (padded.ndim - rank), *steps)]
    return met.reshape(*padded.shape[:-rank], -1, math.prod(window.kernel))
