"""Running the real graph in float64, and observing the range of each of its values."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from jst import progress
from jst.data.ranges import Range, RangeCollector
from jst.errors import DataError
from jst.quantize.real import RealGraph, Require, Value
from jst.tensors import Array, Sample

Ranges = Mapping[Value, Range]


def trace_real(graph: RealGraph, sample: Sample) -> Iterator[tuple[Value, Array]]:
    """Every value that is not a constant, with its array; only live arrays are kept."""
    values = graph.values()
    last_reader = {operand: value for value in values for operand in value.operands}
    live = graph.feed(sample)
    for value in values:
        if value.constant is not None:
            live[value] = value.constant.astype(np.float64, copy=False)
            continue
        if value.op is not None:
            with np.errstate(all="ignore"):
                live[value] = value.op.evaluate(*(live[operand] for operand in value.operands))
        elif value.factors is not None:
            live[value] = live[value] * value.factors
        if isinstance(value.op, Require):
            _refuse_outside(value, live[value], value.op)
        yield value, live[value]
        for operand in value.operands:
            if last_reader[operand] is value:
                live.pop(operand, None)


def calibrate(graph: RealGraph, samples: Collection[Sample]) -> dict[Value, Range]:
    """The observed range of every value that is not a constant."""
    keys = {value: str(index) for index, value in enumerate(graph.values())}
    collector = RangeCollector()
    for sample in progress.track(samples, "Calibrating"):
        for value, array in trace_real(graph, sample):
            collector.observe({keys[value]: array})
    seen = collector.ranges
    ranges = {value: seen[key] for value, key in keys.items() if key in seen}
    for value, observed in ranges.items():
        if not np.isfinite(observed.peak):
            raise DataError(
                f"Node '{value.layer}' gives NaN or infinity on the calibration data.",
                "Integers cannot hold those: check the data, or --cut-at an earlier tensor.",
            )
    return ranges


def _refuse_outside(value: Value, array: Array, bounds: Require) -> None:
    outside = array[(array < bounds.low) | (array > bounds.high)]
    if outside.size:
        raise DataError(
            f"Node '{value.layer}' takes values from {bounds.low:g} to {bounds.high:g}, "
            f"but the data gives it {outside.flat[0]:g}.",
            "Check the data.",
        )
