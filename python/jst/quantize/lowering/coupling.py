"""Class probabilities from those of each pair of classes, as libsvm and ONNX Runtime find them.

The method is the second of Wu, Lin and Weng: minimize pᵀQp over distributions p, one class at a
time. It stops well short of the minimum, so its steps and its stopping rule are followed too.
"""

import numpy as np

from jst.quantize.algebra import concat, maximum, require, reshape, step, take, transpose
from jst.quantize.lowering.compare import absolute, where
from jst.quantize.lowering.layout import broadcast_to
from jst.quantize.lowering.sums import largest, total
from jst.quantize.real import Value, lift
from jst.tensors import Reals

_STOP = 0.005
"""Divided by the number of classes, the residual below which the search stops."""

_SWEEPS = 5
_TINY = 2.0**-22


def coupled(pairs: Value, classes: int) -> Value:
    """[rows, classes] from P(i | i or j) for each i < j. Not converging is a named error."""
    upper = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * pairs.shape[1])
    places[upper], places[upper[::-1]] = np.arange(2 * pairs.shape[1]).reshape(2, -1)
    wins = take(concat([pairs, 1 - pairs, np.zeros((pairs.shape[0], 1))], 1), places, 1)
    losses = transpose(wins, (0, 2, 1))
    diagonal, others = _row_sums(losses * losses), wins * losses
    p = broadcast_to(lift(1 / classes), diagonal.shape)
    for _ in range(_SWEEPS):
        moved = p
        for index in range(classes):
            moved = _improved(moved, index, diagonal, others)
        p = where(step(_residual(p, diagonal, others) - _STOP / classes), moved, p)
    return p + require(step(_residual(p, diagonal, others) - 2 * _STOP / classes), 0, 0)


def coupled_pair(first: Reals) -> Reals:
    """What that search makes of the first of just two classes' probability."""
    second, p = 1 - first, np.full_like(first, 0.5)
    for _ in range(_SWEEPS):
        gap = p - first  # Qp is (second × gap, −first × gap), and pᵀQp is gap²
        going = np.maximum(abs(gap * (second - gap)), abs(gap * (first + gap))) >= _STOP / 2
        raised = gap**2 + first * second * (1 - p)
        moved = raised / (raised + second**2 * (1 - p))
        raised = (moved - first) ** 2 + first * second * moved
        p = np.where(going, first**2 * moved / (raised + first**2 * moved), p)
    return p


def _row_sums(x: Value) -> Value:
    return reshape(total(x, [2]), x.shape[:2])


def _pulls(p: Value, others: Value) -> Value:
    """−Qp without the diagonal's part."""
    return _row_sums(others * reshape(p, (p.shape[0], 1, -1)))


def _residual(p: Value, diagonal: Value, others: Value) -> Value:
    gradient = diagonal * p - _pulls(p, others)
    return largest(absolute(gradient - total(p * gradient, [1])), [1])


def _improved(p: Value, index: int, diagonal: Value, others: Value) -> Value:
    """p after one class's step. Both sides are multiplied by its entry of Q, which may be tiny."""
    pulls, own = _pulls(p, others), np.arange(p.shape[1]) == index
    objective = total(p * (diagonal * p - pulls), [1])
    raised = maximum(objective + take(pulls, [index], 1), 0)
    shares = where(lift(own), raised, take(diagonal, [index], 1) * p)
    return shares / maximum(total(shares, [1]), _TINY)
