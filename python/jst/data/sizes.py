"""The error of an output where its user looks: each column, and each sample, by its own size."""

from dataclasses import dataclass

import numpy as np

from jst.tensors import Array, Reals, Shape

OUTLIER = 8.0
"""A sample is an outlier if it is this many times as large as three quarters of the samples."""

DEAD = 2.0**-24
"""Among a network's features, one this much smaller than the largest was trained away."""

_FEW_COLUMNS, _MOST_COLUMNS = 64, 1024
_FEATURE_SPREAD = 16  # many columns are features, and differ by chance up to this factor
_RAREST_CLASS, _RAREST_SHARE = 1 / 16, 1 / 256


@dataclass(frozen=True)
class WorstCase:
    """An error, and where it is. `column` is None for an output that is judged as one."""

    error: float
    output: str
    column: int | None
    sample: int

    @property
    def place(self) -> str:
        """The column and the output, in words."""
        output = f"'{self.output}'"
        return output if self.column is None else f"column {self.column} of {output}"


class ColumnMeter:
    """Keeps the magnitude and the error of each column of one output, sample by sample."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._magnitudes: list[Reals] = []
        self._gaps: list[Reals] = []
        self._few = self._shares = self._classes = self._features = True

    def add(self, wanted: Reals, got: Reals) -> None:
        """Take in one sample. A NaN, or another shape, is an infinite error."""
        axis = _column_axis(wanted.shape)
        others = tuple(each for each in range(wanted.ndim) if each != axis)
        finite = np.where(np.isfinite(wanted), wanted, 0)
        self._magnitudes.append(np.abs(finite).max(others, initial=0).ravel())
        if wanted.shape == got.shape:
            with np.errstate(over="ignore", invalid="ignore"):
                gaps = np.where(wanted == got, 0.0, np.abs(wanted - got)).max(others, initial=0)
        else:
            gaps = np.full(self._magnitudes[-1].shape, np.inf)
        self._gaps.append(np.where(np.isnan(gaps), np.inf, gaps).ravel())
        self._few &= axis == wanted.ndim - 1 and wanted.shape[-1] <= _FEW_COLUMNS
        self._features &= wanted.ndim >= 3 and not self._few
        self._shares &= bool(((finite >= 0) & (finite <= 1)).all())
        self._classes &= self._shares and np.allclose(finite.sum(axis), 1, atol=0.01)

    @property
    def error(self) -> float:
        """The largest error over the largest magnitude, or over 1 if all is zero."""
        peak = max(float(each.max(initial=0)) for each in self._magnitudes)
        return max(float(each.max(initial=0)) for each in self._gaps) / (peak or 1)

    def worst(self) -> tuple[WorstCase, WorstCase]:
        """The largest error by its column's peak, and by the size of a typical sample."""
        magnitudes, gaps = _table(self._magnitudes), _table(self._gaps)
        top = magnitudes.max() or 1.0
        if self._features:
            magnitudes = magnitudes * (magnitudes.max(axis=0) > top * DEAD)
        peaks = np.where(magnitudes.any(axis=0), magnitudes.max(axis=0), min(top, 1.0))
        spread = 1 if self._few or len(peaks) == 1 else _FEATURE_SPREAD
        if spread > 1:
            peaks = np.where(magnitudes.all(axis=0), np.minimum(peaks * spread, top), top)
        if self._shares and top >= 0.5:
            # Probabilities have no outliers, and nobody reads all the digits of a tiny one.
            rarest = _RAREST_CLASS if self._classes else _RAREST_SHARE
            sizes = peaks = np.maximum(peaks, top * (rarest if self._few else 1))
        else:
            usual = usual_peaks(magnitudes) * spread
            usual = np.where(usual > 0, usual, peaks)
            excess = np.maximum((magnitudes / usual).max(axis=1, keepdims=True), 1)
            sizes = np.minimum(usual * excess, peaks)
        return self._largest(gaps / peaks), self._largest(gaps / sizes)

    def _largest(self, errors: Reals) -> WorstCase:
        sample, column = (int(i) for i in np.unravel_index(errors.argmax(), errors.shape))
        named = column if errors.shape[1] > 1 else None
        return WorstCase(float(errors[sample, column]), self._name, named, sample)


def usual_peaks(magnitudes: Reals) -> Reals:
    """For a table of [samples, columns], each column's peak without its outliers."""
    count, zeros = len(magnitudes), np.sum(magnitudes == 0, axis=0)
    quartile = np.minimum(zeros + (count - 1 - zeros).clip(0) * 3 // 4, count - 1)
    usual = np.take_along_axis(np.sort(magnitudes, axis=0), quartile[None], axis=0)
    return np.asarray(np.where(magnitudes <= OUTLIER * usual, magnitudes, 0).max(axis=0))


def _column_axis(shape: Shape) -> int | None:
    """The last axis of a table or a sequence, or else the channels."""
    if 1 <= len(shape) <= 3 and 0 < shape[-1] <= _MOST_COLUMNS:
        return len(shape) - 1
    return 1 if len(shape) >= 3 and 0 < shape[1] <= _MOST_COLUMNS else None


def _table(rows: list[Reals]) -> Array:
    """The rows stacked. An output whose width varies counts as one column."""
    alike = len({len(row) for row in rows}) == 1
    return np.array(rows if alike else [[row.max()] for row in rows])
