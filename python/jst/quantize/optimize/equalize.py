"""Evens out a convolution's channels, so that one scale suits them all.

Relu and MaxPool commute with a positive factor per channel. Multiplying a weak channel's filter
by such a factor, and dividing the next convolution's weights on that channel by it, leaves the
model's result as it was and lifts the channel out of the rounding noise.
"""

from collections.abc import Collection

import numpy as np

from jst.int64 import ops
from jst.quantize.calibration import trace_all
from jst.quantize.optimize.rewrite import Readers, per_filter, readers_of
from jst.quantize.real import RealGraph, Value
from jst.tensors import Array, Reals, Sample

# One channel's peak is less certain than a whole tensor's, so it is lifted only part of the way.
_STRENGTH = 0.5
_MAX_FACTOR = 16.0


def equalize(graph: RealGraph, samples: Collection[Sample]) -> dict[str, list[float]]:
    """Rebalance, in place, each convolution that only feeds another.

    Returns, for each ONNX tensor that is now held multiplied, the factor of each channel.
    """
    readers = readers_of(graph)
    paths = {value: path for value in graph.values() if (path := _path_to_next(value, readers))}
    applied: dict[str, list[float]] = {}
    if not paths:
        return applied
    peaks = {conv: np.zeros(conv.shape[1]) for conv in paths}
    for value, array in trace_all(graph, samples, "Balancing channels"):
        if value in peaks:
            seen = np.abs(array).max(axis=(0, 1, *range(3, array.ndim)))
            np.fmax(peaks[value], seen, out=peaks[value])
    for conv, (*between, following) in paths.items():
        top = peaks[conv].max()
        if 0 < top < np.inf:
            ratios = top / np.maximum(peaks[conv], top / _MAX_FACTOR ** (1 / _STRENGTH))
            factors = np.round(ratios**_STRENGTH, 2)
            _rebalance(conv, following, factors)
            applied |= {x.source: factors.tolist() for x in (conv, *between) if x.source}
    return applied


def _weights(value: Value) -> Array | None:
    if not isinstance(value.op, ops.Conv) or value.integer:
        return None
    weights = value.operands[1].constant
    return weights if weights is not None and weights.dtype.kind == "f" else None


def _path_to_next(value: Value, readers: Readers) -> list[Value]:
    """The values after a convolution, up to and including the next, if nothing branches off."""
    path: list[Value] = []
    if _weights(value) is None:
        return path
    while len(readers[value]) == 1 and (reader := readers[value][0]) is not None:
        path.append(value := reader)
        if _weights(value) is not None:
            return path
        if not isinstance(value.op, ops.Relu | ops.MaxPool):
            break
    return []


def _rebalance(conv: Value, following: Value, factors: Reals) -> None:
    x, weights, bias = conv.operands
    conv.operands = (x, weights * factors.reshape(-1, *[1] * (weights.rank - 1)), bias * factors)
    x, weights, bias = following.operands
    following.operands = (x, weights * per_filter(1 / factors, weights.shape), bias)
