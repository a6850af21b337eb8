"""How far a model's outputs are from a reference's."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from jst.data.sizes import ColumnMeter, WorstCase
from jst.data.values import is_float
from jst.tensors import Array


@dataclass(frozen=True)
class Accuracy:
    """The result of comparing outputs over some samples."""

    error: float
    """The worst of `per_output`; with label outputs only, the worst share that disagrees."""
    top1_agreement: float | None
    """The worst share of agreeing classes, over outputs that are class scores or labels."""
    per_output: Mapping[str, float]
    """Each quantity's largest difference over its largest magnitude; infinite after a NaN."""
    label_agreement: Mapping[str, float]
    """The share of equal elements in each label or index output."""
    flipped: tuple[int, ...]
    """The samples on which a class or a label changed."""
    samples: int
    worst_column: WorstCase | None = None
    """The largest error as a share of its own column's peak."""
    worst_sample: WorstCase | None = None
    """The same, but each sample is judged by its own size, and not by that of an outlier."""

    @property
    def strict_error(self) -> float:
        """The worst error by output, column or sample, or share of labels that differ."""
        labels = 1.0 - min(self.label_agreement.values(), default=1.0)
        return max(self.error, labels, self.worst_sample.error if self.worst_sample else 0.0)

    @property
    def labels_match(self) -> bool:
        """Whether every label, index and boolean is exactly the reference's."""
        return all(share == 1 for share in self.label_agreement.values())

    def worst_cases(self) -> list[str]:
        """A sentence each for the worst column and the worst sample, where they add anything."""
        column, sample, lines = self.worst_column, self.worst_sample, []
        if column and column.column is not None:
            lines.append(f"Worst column: {column.place}, off by {column.error:.2g} of its peak.")
        if sample and sample.error:
            size = f"{sample.error:.2g} of the usual size of {sample.place}"
            lines.append(f"Worst sample: {sample.sample}, off by {size}.")
        return lines

    def summary(self, kind: str) -> str:
        """A sentence for the user; `kind` describes the samples."""
        share = self.top1_agreement
        agreement = "" if share is None else f", top-1 agreement {share:.1%}"
        samples = f"{self.samples} {kind} sample{'s' * (self.samples != 1)}"
        return f"Measured error {self.error:.2g}{agreement}, on {samples}."


class ErrorMeter:
    """Accumulates `Accuracy` without keeping any output.

    Outputs whose reference is not floating-point are labels, which count by agreement only,
    unless they are named in `quantities`.
    Those in `sequences` hold class scores for each position, along their last axis.
    `faint` is as for `ColumnMeter`.
    """

    def __init__(
        self,
        *,
        quantities: Collection[str] = (),
        sequences: Collection[str] = (),
        faint: bool = False,
    ) -> None:
        self._faint = faint
        self._quantities, self._sequences = set(quantities), set(sequences)
        self._columns: dict[str, ColumnMeter] = {}
        self._agreed: Counter[str] = Counter()
        self._compared: Counter[str] = Counter()
        self._flipped: list[int] = []
        self._samples = 0

    def add(self, reference: Mapping[str, Array], actual: Mapping[str, Array]) -> None:
        """Compare one sample's outputs; `actual` has real values for every name in `reference`."""
        flipped = False
        for name in reference:
            wanted, got = np.asarray(reference[name]), np.asarray(actual[name])
            if not (is_float(wanted.dtype) or name in self._quantities):
                same = wanted == got if wanted.shape == got.shape else np.zeros(1, bool)
            else:
                wanted, got = wanted.astype(np.float64), got.astype(np.float64)
                self._columns.setdefault(name, ColumnMeter(name, faint=self._faint)).add(
                    wanted, got
                )
                if name in self._sequences and wanted.shape == got.shape:
                    wanted, got = (x.reshape(-1, x.shape[-1]) for x in (wanted, got))
                same = _same_classes(wanted, got)
            self._agreed[name] += int(np.sum(same))
            self._compared[name] += np.size(same)
            flipped |= not np.all(same)
        if flipped:
            self._flipped.append(self._samples)
        self._samples += 1

    def result(self) -> Accuracy:
        """The accuracy so far. An output that was always 0 has its absolute error."""
        errors = {name: meter.error for name, meter in self._columns.items()}
        worst = [meter.worst() for meter in self._columns.values()]
        shares = {name: self._agreed[name] / n for name, n in self._compared.items() if n}
        labels = {name: share for name, share in shares.items() if name not in errors}
        by_error = attrgetter("error")
        return Accuracy(
            error=max(errors.values(), default=1.0 - min(labels.values(), default=1.0)),
            top1_agreement=min(shares.values(), default=None),
            per_output=errors,
            label_agreement=labels,
            flipped=tuple(self._flipped),
            samples=self._samples,
            worst_column=max((column for column, _ in worst), key=by_error, default=None),
            worst_sample=max((sample for _, sample in worst), key=by_error, default=None),
        )


def class_scores(output: Array) -> Array | None:
    """View an output as [rows, classes] if it looks like scores: [C], [N,C], [N,C,1,1]..."""
    axes = output.shape[1:] if output.ndim > 1 else output.shape
    classes = [size for size in axes if size != 1]
    return output.reshape(-1, classes[0]) if len(classes) == 1 and output.size else None


def _same_classes(wanted: Array, got: Array) -> Array:
    """Per row, whether the chosen class is one of the reference's best."""
    scores = class_scores(wanted)
    if scores is None or wanted.shape != got.shape:
        return np.zeros(0 if scores is None else len(scores), bool)
    rows = got.reshape(scores.shape)
    chosen = scores[np.arange(len(scores)), rows.argmax(axis=1)]
    return np.asarray((chosen == scores.max(axis=1)) & ~np.isnan(rows).any(axis=1))
