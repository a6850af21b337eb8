"""Class probabilities from those of each pair of classes, as libsvm and ONNX Runtime find them.

The method is the second of Wu, Lin and Weng: minimize pᵀQp over distributions p, one class at a
time. It stops well short of the minimum, so its steps and its stopping rule are followed too.
A step divides by as little as the square of a probability, so the work is done in integers of a
fixed precision, and not at scales that calibration chose.
"""

import numpy as np

from jst.quantize.algebra import (
    concat,
    floor,
    floor_divide,
    maximum,
    require,
    reshape,
    step,
    take,
    transpose,
)
from jst.quantize.lowering.compare import absolute, where
from jst.quantize.lowering.layout import broadcast_to
from jst.quantize.lowering.sums import largest, total
from jst.quantize.real import Value, lift
from jst.tensors import Reals

_STOP = 0.005
"""Divided by the number of classes, the residual below which the search stops."""

_SWEEPS = 5
_UNIT = 2**18
"""Probabilities are multiples of 1 / this, and the entries of Q of its square."""

_FINE = 2**38
"""The same for products of the two."""


def coupled(pairs: Value, classes: int) -> Value:
    """[rows, classes] from P(i | i or j) for each i < j. Not converging is a named error."""
    upper = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * pairs.shape[1])
    places[upper], places[upper[::-1]] = np.arange(2 * pairs.shape[1]).reshape(2, -1)
    firsts = require(floor(pairs * _UNIT + 0.5), -_UNIT, 2 * _UNIT)
    wins = take(concat([firsts, _UNIT - firsts, np.zeros((pairs.shape[0], 1), int)], 1), places, 1)
    losses = transpose(wins, (0, 2, 1))
    diagonal, others = _row_sums(losses * losses), wins * losses
    p, limit = broadcast_to(lift(_UNIT // classes), diagonal.shape), int(_FINE * _STOP / classes)
    for _ in range(_SWEEPS):
        moved = p
        for index in range(classes):
            moved = _improved(moved, index, diagonal, others)
        p = require(where(step(_residual(p, diagonal, others) - limit), moved, p), 0, _UNIT)
    return (p + require(step(_residual(p, diagonal, others) - 2 * limit), 0, 0)) / _UNIT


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


def _terms(p: Value, diagonal: Value, others: Value) -> tuple[Value, Value]:
    """Qp and pᵀQp."""
    exact = diagonal * p - _row_sums(others * reshape(p, (p.shape[0], 1, -1)))
    gradient = floor_divide(exact, _UNIT**3 // _FINE)
    return gradient, floor_divide(total(p * gradient, [1]), _UNIT)


def _residual(p: Value, diagonal: Value, others: Value) -> Value:
    gradient, objective = _terms(p, diagonal, others)
    return largest(absolute(gradient - objective), [1])


def _improved(p: Value, index: int, diagonal: Value, others: Value) -> Value:
    """p after one class's step. Both sides are multiplied by its entry of Q, which may be 0."""
    gradient, objective = _terms(p, diagonal, others)
    kept = floor_divide(take(diagonal, [index], 1) * p, _UNIT**3 // _FINE)
    raised = (objective - take(gradient, [index], 1)) * (np.arange(p.shape[1]) == index)
    shares = require(maximum(kept + raised, 0) + p, 0, 2 * p.shape[1] * _FINE)  # p, if all are 0
    return require(floor_divide(shares * _UNIT, maximum(total(shares, [1]), 1)), 0, _UNIT)
