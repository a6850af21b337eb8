"""Tables whose segments have one width. They need more rows than others, but fewer constraints."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

import numpy as np

from jst.int64.interval import Interval
from jst.int64.ops import Piecewise
from jst.quantize.planning.fixed import peak_of
from jst.quantize.planning.piecewise import Curve, Target
from jst.tensors import Reals

_DIRECT, _EVEN, _UNEVEN = 2, 5, 8
"""The constraints for one value, by the kind of its table. A row costs one."""
_FEWEST_ROWS = 64
_MOST_ROWS = 1 << 20

Table = tuple[Piecewise, Fraction]
"""A table, and the scale of its results."""


def fit_evenly(curve: Curve, domain: Interval, count: int) -> Table | None:
    """The cheapest table over `domain` for `count` values, unless uneven segments cost less.

    It may reach a little beyond the domain.
    """
    span = domain.high - domain.low + 1
    if table := fit_directly(curve, domain, count):
        return table
    for bits in reversed(range((span // _FEWEST_ROWS).bit_length())):
        if span >> bits > min((_UNEVEN - _EVEN) * count // 2, _MOST_ROWS):
            break
        if table := _fit(curve, domain, 1 << bits):
            return table
    return None


def fit_directly(curve: Curve, domain: Interval, count: int) -> Table | None:
    """A row for every integer of `domain`, if `count` values pay for so many."""
    affordable = domain.high - domain.low < min((_EVEN - _DIRECT) * count, _MOST_ROWS)
    return _fit(curve, domain, 1) if affordable else None


@lru_cache(256)
def _fit(curve: Curve, domain: Interval, width: int) -> Table | None:
    """Chords, each moved so that its error averages zero, if they follow the whole curve."""
    target = replace(curve.target, limit=2 * curve.target.limit)
    edges = np.arange(domain.low // width, domain.high // width + 2) * width
    first, middle, last = (target.at(edges[:-1] + at) for at in (0, width // 2, width - 1))
    if np.isnan(first + middle + last).any():
        return None
    scale = _scale(target, first, width)
    if peak_of(np.append(first, last)) * scale >= 2**60:
        return None
    rise = (last - first) / max(width - 1, 1)
    bulge = middle - (first + rise * (width // 2))
    slopes = np.rint(rise * float(scale))
    centres = (first + last) / 2 + bulge * 2 / 3
    values = np.rint(centres * float(scale) - slopes * (width - 1) / 2)
    table = Piecewise(edges, values.astype(np.int64), slopes.astype(np.int64))
    inside = curve.xs[(curve.xs >= edges[0]) & (curve.xs < edges[-1])]
    probes = np.concatenate([inside, edges[:-1], edges[:-1] + width // 2, edges[1:] - 1])
    true = target.at(probes)
    errors = np.abs(table.evaluate(probes) / float(scale) - true)
    return (table, scale) if (errors <= 1.001 * target.slack(true)).all() else None


def _scale(target: Target, ys: Reals, width: int) -> Fraction:
    """A slope's rounding errs by a quarter of the width, and may take half of the slack."""
    return Fraction(2) ** math.ceil(math.log2(width / 2 / target.slack(ys).min()))
