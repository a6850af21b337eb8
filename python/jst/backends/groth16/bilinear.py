"""Bilinear maps over cells, checked term by term or by challenge.

Freivalds' check weighs each element of form(a, b) − c with a monomial r^i s^j of its own and
asserts that the sum is zero. a, b and c are fixed before r is drawn, so a wrong element leaves a
polynomial that is not zero. The weights factor into one for a and one for b, so the cost follows
the sizes of a, b and c, not the number of multiplications.
"""

import math

import numpy as np

from jst.backends.groth16.challenges import Challenges
from jst.backends.groth16.strategy import Fixed, cheaper_strategy
from jst.backends.groth16.system import Cells, System
from jst.backends.terms import align, slide, windows
from jst.circuit.program import BilinearForm, Contraction, Convolution, Elementwise
from jst.tensors import Array


def assert_bilinear(
    system: System,
    challenges: Challenges,
    form: BilinearForm,
    a: Array,
    b: Array,
    c: Cells,
    fixed: Fixed = None,
) -> None:
    """Assert form(a, b) = c in the cheaper way.

    An operand holds cells, unless it is the `fixed` one. That is for the challenge check only.
    """
    if isinstance(form, Elementwise):
        return system.assert_product(a, b, c)
    if fixed or cheaper_strategy(form, a.shape, b.shape, fixed).challenge:
        if isinstance(form, Contraction):
            return _check_contraction(system, challenges, a, b, c, fixed)
        return _check_convolution(system, challenges, form, a, b, c, fixed)
    left, right = align(form, a, b)
    return _assert_dot(system, left, right, c.reshape(np.broadcast(left, right).shape[:-1]))


def _assert_dot(system: System, a: Cells, b: Cells, c: Cells) -> None:
    """(a × b).sum(-1) = c, with the last product as the assertion."""
    others = system.sum(system.multiply(a[..., :-1], b[..., :-1]))
    system.assert_product(a[..., -1], b[..., -1], system.subtract(c, others))


def _check_contraction(
    system: System, challenges: Challenges, a: Array, b: Array, c: Cells, fixed: Fixed
) -> None:
    """Row i weighs r^i and column j weighs s^j. Each matrix of a batch has its own equation."""
    r, s = challenges.r, challenges.s
    left, right = r.fold(a.swapaxes(-1, -2), fixed == "a"), s.fold(b, fixed == "b")
    _assert_dot(system, left, right, r.fold(s.fold(c)))


def _check_convolution(
    system: System,
    challenges: Challenges,
    form: Convolution,
    x: Cells,
    w: Array,
    y: Cells,
    fixed: Fixed,
) -> None:
    """Filter m of a group weighs s^m. Each image and group has its own equation.

    Cut the padded input into a grid of stride-sized tiles, and weigh each input by r^(its tile's
    number). Output p meets, through kernel offset k, the tile numbered tile(p) + shift(k). So with
    the weight r^(last − shift(k)) on each offset, all of p's terms weigh r^(tile(p) + last).
    """
    window, rank = form.window, x.ndim - 2
    starts, padded = window.pads[:rank], window.padded(x.shape)[2:]
    grid = [-(-size // stride) for size, stride in zip(padded, window.strides, strict=True)]
    tiles = np.ravel_multi_index(
        np.ix_(*(np.arange(n) // stride for n, stride in zip(padded, window.strides, strict=True))),
        grid,
    )
    inside = tuple(slice(a, a + size) for a, size in zip(starts, x.shape[2:], strict=True))
    met = slide(tiles, window)
    shifts, last = met[0], met[0, -1]
    r = challenges.r.first(math.prod(grid))

    weighed = windows(system.multiply(x, r[tiles[inside]]), window)
    inputs = system.sum(weighed.swapaxes(-1, -2)).reshape(len(x), form.group, -1)
    by_group = w.reshape(form.group, len(w) // form.group, w.shape[1], -1)
    folded = challenges.s.fold(np.moveaxis(by_group, 1, -1), fixed == "b")
    filters = system.multiply(folded, r[last - shifts])
    outputs = system.multiply(y.reshape(len(x), *by_group.shape[:2], -1), r[met[:, 0] + last])
    total = challenges.s.fold(system.sum(outputs))
    _assert_dot(system, inputs, filters.reshape(form.group, -1), total)
