"""How far a model's outputs are from a reference's."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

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

    @property
    def labels_match(self) -> bool:
        """Whether every label, index and boolean is exactly the reference's."""
        return all(share == 1 for share in self.label_agreement.values())

    def summary(self, kind: str) -> str:
        """A sentence for the user; `kind` describes the samples."""
        share = self.top1_agreement
        agreement = "" if share is None else f", top-1 agreement {share:.1%}"
        samples = f"{self.samples} {kind} sample{'s' * (self.samples != 1)}"
        return f"Measured error {self.error:.2g}{agreement}, on {samples}."


class ErrorMeter:
    """Accumulates `Accuracy` without keeping any output.

    Outputs whose reference is not floating-point are labels, which count by agreement only,
    unless they are named in `quantities`. Those named in `labels` are labels whatever their type.
    """

    def __init__(self, *, quantities: Collection[str] = (), labels: Collection[str] = ()) -> None:
        self._quantities, self._labels = set(quantities), set(labels)
        self._difference: dict[str, float] = {}
        self._peak: dict[str, float] = {}
        self._agreed: Counter[str] = Counter()
        self._compared: Counter[str] = Counter()
        self._flipped: list[int] = []
        self._samples = 0

    def add(self, reference: Mapping[str, Array], actual: Mapping[str, Array]) -> None:
        """Compare one sample's outputs; `actual` has real values for every name in `reference`."""
        flipped = False
        for name in reference:
            wanted, got = np.asarray(reference[name]), np.asarray(actual[name])
            if name in self._labels or not (is_float(wanted.dtype) or name in self._quantities):
                same = wanted == got if wanted.shape == got.shape else np.zeros(1, bool)
            else:
                wanted, got = wanted.astype(np.float64), got.astype(np.float64)
                self._measure(name, wanted, got)
                same = _same_classes(wanted, got)
            self._agreed[name] += int(np.sum(same))
            self._compared[name] += np.size(same)
            flipped |= not np.all(same)
        if flipped:
            self._flipped.append(self._samples)
        self._samples += 1

    def result(self) -> Accuracy:
        """The accuracy so far. An output that was always 0 has its absolute error."""
        errors = {name: gap / (self._peak[name] or 1) for name, gap in self._difference.items()}
        shares = {name: self._agreed[name] / n for name, n in self._compared.items() if n}
        labels = {name: share for name, share in shares.items() if name not in errors}
        return Accuracy(
            error=max(errors.values(), default=1.0 - min(labels.values(), default=1.0)),
            top1_agreement=min(shares.values(), default=None),
            per_output=errors,
            label_agreement=labels,
            flipped=tuple(self._flipped),
            samples=self._samples,
        )

    def _measure(self, name: str, wanted: Array, got: Array) -> None:
        peak = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        self._peak[name] = max(self._peak.get(name, 0.0), peak)
        self._difference[name] = max(self._difference.get(name, 0.0), _gap(wanted, got))


def class_scores(output: Array) -> Array | None:
    """View an output as [rows, classes] if it looks like scores: [C], [N,C], [N,C,1,1]..."""
    axes = output.shape[1:] if output.ndim > 1 else output.shape
    classes = [size for size in axes if size != 1]
    return output.reshape(-1, classes[0]) if len(classes) == 1 and output.size else None


def _gap(wanted: Array, got: Array) -> float:
    if wanted.shape != got.shape:
        return math.inf
    differs = wanted != got
    with np.errstate(over="ignore"):
        gap = float(np.abs(wanted[differs] - got[differs]).max(initial=0))
    return math.inf if math.isnan(gap) else gap


def _same_classes(wanted: Array, got: Array) -> Array:
    """Per row, whether the chosen class is one of the reference's best."""
    scores = class_scores(wanted)
    if scores is None or wanted.shape != got.shape:
        return np.zeros(0 if scores is None else len(scores), bool)
    rows = got.reshape(scores.shape)
    chosen = scores[np.arange(len(scores)), rows.argmax(axis=1)]
    return np.asarray((chosen == scores.max(axis=1)) & ~np.isnan(rows).any(axis=1))
