"""Bilinear forms spelled out as sums of products."""

import math

import numpy as np

from jst.circuit import field
from jst.circuit.program import Contraction, Convolution, Form
from jst.tensors import Ints, Shape

PADDING = -1


def taps(form: Form, a: Shape, b: Shape) -> tuple[Ints, Ints]:
    """Flat positions i and j, both [results, terms], with form(a, b) = Σ a[i] × b[j] in each row.

    An i of PADDING stands for 0.
    """
    i, j = (np.arange(math.prod(shape)).reshape(shape) for shape in (a, b))
    if isinstance(form, Convolution):
        i, j = _convolution(form, i, j)
    elif isinstance(form, Contraction):
        i, j = i[..., None, :], j.swapaxes(-1, -2)[..., None, :, :]
    else:
        i, j = i[..., None], j[..., None]
    i, j = np.broadcast_arrays(i, j)
    shape = math.prod(field.bilinear_shape(form, a, b)), i.shape[-1]
    return i.reshape(shape), j.reshape(shape)


def fan_in(form: Form, b: Shape) -> int:
    """The number of terms in each result."""
    if isinstance(form, Convolution):
        return math.prod(b[1:])
    return b[-2] if isinstance(form, Contraction) else 1


def _convolution(form: Convolution, x: Ints, w: Ints) -> tuple[Ints, Ints]:
    """Both as [batch, group, filter, position, term]."""
    window, rank, terms = form.window, x.ndim - 2, fan_in(form, w.shape)
    pads = [(0, 0), (0, 0), *zip(window.pads[:rank], window.pads[rank:], strict=True)]
    padded = np.pad(x, pads, constant_values=PADDING)
    view = np.lib.stride_tricks.sliding_window_view(padded, (1, 1, *window.spans))
    steps = (1, 1, *window.strides, 1, 1, *window.dilations)
    view = view[tuple(slice(None, None, step) for step in steps)]
    patches = view.reshape(len(x), form.group, 1, w.shape[1], -1, math.prod(window.kernel))
    patches = patches.swapaxes(3, 4).reshape(len(x), form.group, 1, -1, terms)
    return patches, w.reshape(1, form.group, -1, 1, terms)
