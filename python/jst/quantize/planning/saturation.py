"""Finds the error that a model's last Sigmoid or Softmax hides, by being flat on every sample."""

from collections.abc import Sequence

import numpy as np

from jst.int64 import ops
from jst.quantize.real import Function, RealGraph, Value
from jst.tensors import Array

_ENOUGH_VISITS = 4


def last_functions(graph: RealGraph) -> list[Value]:
    """The functions between the last weights and the outputs."""
    tail = set(graph.outputs.values())
    for value in reversed(graph.values()):
        weights = value.operands[1].constant if isinstance(value.op, ops.MatMul) else None
        weighted = weights is not None and weights.dtype.kind == "f"
        if value in tail and not weighted and not isinstance(value.op, ops.Conv):
            tail.update(value.operands)
    functions = (x for x in graph.values() if x in tail and isinstance(x.op, Function))
    return [x for x in functions if not x.operands[0].integer]


def unseen_slope(function: Value, operands: Sequence[Array]) -> float:
    """A bounded function's steepest slope, by its height, if hardly a sample came near it; or 0."""
    assert function.op is not None
    reach = 4 * max(float(np.abs(x).max(initial=0)) for x in operands) or 1.0
    octaves = reach * np.exp2(-np.arange(0, 48, 1 / 4))
    xs = np.unique([*np.linspace(-reach, reach, 4097), *octaves, *-octaves])
    with np.errstate(all="ignore"):
        ys = function.op.evaluate(xs)
        far = function.op.evaluate(np.array([-reach, reach]) * 1024)
    height = np.ptp(ys)
    if not (0 < height < np.inf and np.abs(far - ys[[0, -1]]).max() < height / 16):
        return 0.0
    if ys[0] == ys[np.abs(xs).argmin()] and all((x >= 0).all() for x in operands):
        return 0.0  # It is made for operands that are never negative, as 1/√variance is.
    slopes = np.abs(np.diff(ys)) / np.diff(xs) / height
    steep = slopes >= slopes.max() / 4
    # Softmax gives its exponential an exact 0 in every row, which shows no error.
    visits = sum(steep[np.searchsorted(xs, x[x != 0]) - 1].any() for x in operands)
    return 0.0 if visits >= _ENOUGH_VISITS else float(slopes.max())
