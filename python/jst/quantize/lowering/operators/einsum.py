"""Matrix products.

Einsum is a series of batched ones, from left to right."""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from jst.quantize.algebra import matmul, reshape, transpose
from jst.quantize.lowering.layout import broadcast_to, positions, route
from jst.quantize.lowering.registry import lowers
from jst.quantize.lowering.sums import total
from jst.quantize.real import Value


class _Term(NamedTuple):
    """A value with a label for each axis. Axes under an ellipsis are numbered from the right."""

    value: Value
    labels: list[str]

    def arranged(self, labels: list[str]) -> Value:
        return transpose(self.value, [self.labels.index(label) for label in labels])


@lowers("Einsum")
def _einsum(*operands: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    terms = [
        _Term(x, _labels(text, x.rank - len(text.replace("...", ""))))
        for x, text in zip(operands, texts, strict=True)
    ]
    used = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(c for c in used if c.isalpha() and used.count(c) == 1))
    wanted = _labels(right, len({label for label in used if label.isdigit()}))
    result, *rest = map(_diagonal, terms)
    while rest:
        term = rest.pop(0)
        result = _contract(result, term, [*wanted, *(c for each in rest for c in each.labels)])
    return _summed(result, wanted).arranged(wanted)


def _labels(text: str, hidden: int) -> list[str]:
    before, dots, after = text.partition("...")
    return [*before, *(str(n) for n in range(hidden)[::-1] if dots), *after]


def _diagonal(term: _Term) -> _Term:
    """The term with each label once."""
    if len(term.labels) != term.value.rank:
        raise ValueError(f"the labels {term.labels} do not name the axes of {term.value.shape}")
    distinct = list(dict.fromkeys(term.labels))
    if distinct == term.labels:
        return term
    axes = [distinct.index(label) for label in term.labels]
    places = np.einsum(positions(term.value.shape), axes, list(range(len(distinct))))
    return _Term(route(term.value, places), distinct)


def _summed(term: _Term, needed: Container[str]) -> _Term:
    """The term summed over every label that is not needed."""
    kept = [axis for axis, label in enumerate(term.labels) if label in needed]
    value = total(term.value, [axis for axis in range(term.value.rank) if axis not in kept])
    return _Term(reshape(value, [value.shape[a] for a in kept]), [term.labels[a] for a in kept])


def _contract(a: _Term, b: _Term, needed: list[str]) -> _Term:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    sizes: dict[str, int] = {}
    for label, size in zip(a.labels + b.labels, a.value.shape + b.value.shape, strict=True):
        sizes[label] = max(size, sizes.get(label, 1))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrix(term: _Term, first: list[str], second: list[str]) -> Value:
        labels = batch + first + second
        full = broadcast_to(term.arranged(labels), [sizes[label] for label in labels])
        groups = [batch, first, second] if batch else [first, second]
        return reshape(full, [math.prod(sizes[label] for label in group) for group in groups])

    labels = batch + rows + columns
    result = matmul(matrix(a, rows, inner), matrix(b, inner, columns))
    return _Term(reshape(result, [sizes[label] for label in labels]), labels)
