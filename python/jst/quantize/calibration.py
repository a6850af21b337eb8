"""Running the real graph in float64, and observing the range of each of its values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from jst.data.ranges import Range
from jst.errors import DataError
from jst.quantize.batches import batches, run_batch
from jst.quantize.real import RealGraph, Require, Value
from jst.tensors import Array, Sample

Ranges = Mapping[Value, Range]


def trace_real(graph: RealGraph, sample: Sample) -> Iterator[tuple[Value, Array]]:
    """Every value that is not a constant, with its array; only live arrays are kept."""
    return ((value, array[0, ...]) for value, array in trace_all(graph, [sample]))


def trace_all(
    graph: RealGraph, samples: Collection[Sample], description: str = ""
) -> Iterator[tuple[Value, Array]]:
    """As `trace_real`, for one batch of samples after another, along a first axis."""
    values = graph.values()
    constants = {
        x: x.constant.astype(np.float64, copy=False) for x in values if x.constant is not None
    }
    for batch in batches(values, samples, description):
        fed = _feed(graph, batch)
        leaves = ((x, fed[x]) for x in values if x in fed)
        for value, array in chain(leaves, run_batch(values, constants | fed)):
            if isinstance(value.op, Require):
                _refuse_outside(value, array, value.op)
            if array.ndim == value.rank:
                array = np.broadcast_to(array, (len(batch), *value.shape))
            yield value, array


def calibrate(graph: RealGraph, samples: Collection[Sample]) -> dict[Value, Range]:
    """The observed range of every value that is not a constant."""
    ends: dict[Value, list[float]] = {}
    for value, array in trace_all(graph, samples, "Calibrating"):
        ends.setdefault(value, []).extend([array.min(), array.max()] if value.size else [])
    return {value: range_of(value, np.array(seen)) for value, seen in ends.items()}


def range_of(value: Value, *seen: Array) -> Range:
    """The range of some numbers that the value took, which must be finite."""
    numbers = np.concatenate([each.ravel() for each in seen]) if value.size else np.zeros(1)
    if not np.isfinite(numbers).all():
        raise DataError(
            f"Node '{value.layer}' gives NaN or infinity on the calibration data.",
            "Integers cannot hold those: check the data, or --cut-at an earlier tensor.",
        )
    return Range(float(numbers.min()), float(numbers.max()), value.shape)


def _feed(graph: RealGraph, batch: Sequence[Sample]) -> dict[Value, Array]:
    fed = [graph.feed(sample) for sample in batch]
    stacked = {x: np.stack([each[x] for each in fed]) for x in fed[0]}
    return {x: array if x.factors is None else array * x.factors for x, array in stacked.items()}


def _refuse_outside(value: Value, array: Array, bounds: Require) -> None:
    outside = array[(array < bounds.low) | (array > bounds.high)]
    if outside.size:
        raise DataError(
            f"Node '{value.layer}' takes values from {bounds.low:g} to {bounds.high:g}, "
            f"but the data gives it {outside.flat[0]:g}.",
            "Check the data.",
        )
