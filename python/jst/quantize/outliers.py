"""Finds the calibration sample that stretches an input's range, at a cost in bits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jst.data.sizes import usual_peaks
from jst.quantize.optimize.rewrite import readers_of
from jst.quantize.real import RealGraph
from jst.tensors import Sample, TensorSpec

_COSTLY = 16.0
_MOST_COLUMNS = 256
_FEWEST_SAMPLES = 4


@dataclass(frozen=True)
class Outlier:
    """A sample whose input is `ratio` times as far from the middle as any usual sample's."""

    sample: int
    input: str
    column: int | None
    ratio: float

    def __str__(self) -> str:
        place = f"input '{self.input}'"
        place = place if self.column is None else f"column {self.column} of {place}"
        return (
            f"Calibration sample {self.sample} (counted from 0) is an outlier: {place} is "
            f"{self.ratio:,.0f} times as far out as in usual samples, which costs up to "
            f"{math.ceil(math.log2(self.ratio))} bits. Leave it out, unless such inputs "
            "must be proved."
        )


def worst_outlier(graph: RealGraph, samples: Sequence[Sample]) -> Outlier | None:
    """The largest outlier among the inputs that the model computes with, if one costs bits."""
    if len(samples) < _FEWEST_SAMPLES:
        return None
    readers = readers_of(graph)
    specs = [spec for spec, x in graph.inputs.items() if readers[x] and not x.integer]
    found = [_largest(spec, samples) for spec in specs]
    return max((x for x in found if x.ratio >= _COSTLY), key=lambda x: x.ratio, default=None)


def _largest(spec: TensorSpec, samples: Sequence[Sample]) -> Outlier:
    size = samples[0][spec.name].size
    width = size if size <= _MOST_COLUMNS else 1
    rows = (sample[spec.name].astype(np.float64).ravel() for sample in samples)
    if width > 1 or size == 1:
        table = np.array(list(rows))
        table[:, np.isnan(table).all(axis=0)] = 0
        magnitudes = np.nan_to_num(np.abs(table - np.nanmedian(table, axis=0)))
    else:
        magnitudes = np.array([[np.nan_to_num(np.abs(row)).max()] for row in rows])
    usual = usual_peaks(magnitudes)
    ratios = magnitudes / np.where(usual > 0, usual, np.inf)
    sample, column = (int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape))
    return Outlier(sample, spec.name, column if width > 1 else None, float(ratios.max()))
