"""Fits a function of one integer with as few straight segments as an error bound allows."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np

from jst.int64.graph import NoRoomError
from jst.int64.interval import Interval
from jst.int64.ops import Piecewise
from jst.quantize.planning.fixed import peak_of, power_of_two
from jst.tensors import Array, Ints, Reals

_MAX_POINTS = 2**20
_SHORT, _LONGEST = 12, 4095  # segments, counted in points of a curve
_CACHED = 256
_NEARLY = 0.9


@dataclass(frozen=True)
class Target:
    """f(x / scale), to within precision × max(|f|, floor), wherever |f| is at most `limit`."""

    f: Callable[[Reals], Reals]
    scale: Fraction
    precision: float
    floor: float
    limit: float

    def at(self, xs: Ints) -> Reals:
        """The function's values, with NaN where it is undefined or past the limit."""
        with np.errstate(all="ignore"):
            ys = np.asarray(self.f(xs / float(self.scale)), np.float64)
        return np.where(np.abs(ys) <= self.limit, ys, np.nan)

    def slack(self, ys: Reals) -> Reals:
        """The error allowed at these values."""
        return self.precision * np.maximum(np.abs(ys), self.floor)


@dataclass(frozen=True, eq=False)
class Curve:
    """Points of a target, so close that straight lines between them follow it."""

    target: Target
    xs: Ints

    @cached_property
    def ys(self) -> Reals:
        """The target at each point."""
        return self.target.at(self.xs)

    @property
    def domain(self) -> Interval:
        """The integers that the curve covers."""
        return Interval.of(self.xs)

    def tolerable_step(self, within: Interval) -> float:
        """How far x may move inside `within` before the target moves by its slack."""
        inside = (self.xs[1:] >= within.low) & (self.xs[:-1] <= within.high)
        rates = np.abs(np.diff(self.ys)) / np.diff(self.xs) / self.target.slack(self.ys[1:])
        steepest = float(rates[inside].max(initial=0))
        return 1 / steepest if steepest else np.inf


def survey(target: Target, domain: Interval, seen: Interval | None) -> Curve | None:
    """The stretch of `domain` on which the target is defined, or None if there is none.

    Of several stretches, the one with most of `seen` is taken, else the best resolved.
    """
    curve = _outline(target, domain)
    probes = curve.xs
    if seen is not None:
        probes = np.linspace(seen.low, seen.high, 4097).astype(np.int64)
        probes = np.clip(probes, domain.low, domain.high)
        missed = _strays(target, target.at(probes), np.interp(probes, curve.xs, curve.ys), 1 / 2)
        if missed.any():
            curve = Curve(target, _refine(target, _union(curve.xs, probes[missed])))
    xs, defined = curve.xs, ~np.isnan(curve.ys)
    if defined.all():
        return curve
    if not defined.any():
        return None
    stretch = np.where(defined, np.cumsum(~defined) + 1, 0)
    votes = np.bincount(stretch[np.searchsorted(xs, probes)], minlength=stretch.max() + 1)
    scores = votes + np.bincount(stretch) / (len(xs) + 1)
    chosen = np.flatnonzero(stretch == 1 + np.argmax(scores[1:]))
    return _part(curve, int(chosen[0]), int(chosen[-1]) + 1)


@lru_cache(_CACHED)
def fit(curve: Curve, base: int) -> tuple[Piecewise, Fraction]:
    """The table, and the scale of its results: a power of `base` that makes slopes integers."""
    starts, slopes = _segments(curve)
    edges = np.append(curve.xs[starts], curve.xs[-1] + 1)
    values = curve.ys[starts]
    # Rounding the value costs half a unit, and rounding a slope half a unit at every step.
    units = np.where(slopes == 0, 1, np.diff(edges.astype(np.float64)))
    tightest = np.minimum.reduceat(curve.target.slack(curve.ys), starts)
    needed = float((4 * units / tightest).max())
    scale = Fraction(base) ** int(np.ceil(np.log(needed) / np.log(base)))
    if peak_of(curve.ys) * scale >= 2**60:
        raise NoRoomError("A table's results do not fit in int64.")
    columns = [np.rint(column * float(scale)).astype(np.int64) for column in (values, slopes)]
    return Piecewise(edges, *columns), scale


def rounded_up(magnitude: float) -> float:
    """The next power of two. Targets that differ little thus become equal, and share a table."""
    return 2 * float(power_of_two(np.nextafter(magnitude, 0)))


@lru_cache(_CACHED)
def _outline(target: Target, domain: Interval) -> Curve:
    """The target over all of a domain. Layers that ask for the same get one curve, and one fit."""
    octaves = np.exp2(np.arange(0, 62, 1 / 16)).astype(np.int64)
    xs = np.clip([*-octaves, *(octaves - 1), domain.low, domain.high], domain.low, domain.high)
    return Curve(target, _refine(target, _union(xs)))


@lru_cache(_CACHED)
def _part(curve: Curve, start: int, stop: int) -> Curve:
    return Curve(curve.target, curve.xs[start:stop])


def _strays(target: Target, true: Reals, line: Array, share: float) -> Array:
    far = np.abs(true - line) > target.slack(true) * share
    return np.asarray(far | (np.isnan(true) != np.isnan(line)))


def _refine(target: Target, xs: Ints) -> Ints:
    """Halve every gap in which the target bends, jumps, or stops being defined."""
    found, left, right = [xs], xs[:-1], xs[1:]
    while left.size:
        if sum(map(len, found)) > _MAX_POINTS:
            raise NoRoomError("A function varies too fast for a table.")
        middle = left + (right - left) // 2
        a, b = target.at(left), target.at(right)
        split = np.isnan(a) != np.isnan(b)
        # The middle alone would miss a wave, or an S that is symmetric about it.
        for inner in (middle, left + (right - left) // 5):
            line = a + (b - a) * ((inner - left) / (right - left))
            split |= _strays(target, target.at(inner), line, 1 / 16)
        split &= middle > left
        left, middle, right = left[split], middle[split], right[split]
        found.append(middle)
        left, right = np.append(left, middle), np.append(middle, right)
    return _union(*found)


def _union(*parts: Ints) -> Ints:
    """As `np.unique`, whose hash table is many times slower than merging sorted parts."""
    xs = np.sort(np.concatenate(parts), kind="stable")
    return np.asarray(xs[np.append(True, xs[1:] != xs[:-1])])


def _segments(curve: Curve) -> tuple[Ints, Reals]:
    """Greedy segments: each runs on while one slope from its first point suits all the rest.

    Most are short, so those are tried from every point at once, and the loop only picks.
    """
    count, slack = len(curve.xs), curve.target.slack(curve.ys) * 0.75
    blocks = np.array_split(np.arange(count), count // 2**14 + 1)
    tried = [_longest_from(curve, slack, block, _SHORT) for block in blocks]
    reaches, slopes = (np.concatenate(parts) for parts in zip(*tried, strict=True))
    # Where no integer lies between two points, the next segment starts at the second.
    adjacent = np.append(np.diff(curve.xs) == 1, True).tolist()
    starts, start = [], 0
    while start < count:
        starts.append(start)
        if reaches[start] == _SHORT:
            here = np.array([start])
            reaches[here], slopes[here] = _longest_from(curve, slack, here, _LONGEST)
        start += int(reaches[start])
        start += adjacent[start]
    return np.array(starts, np.int64), slopes[starts]


def _longest_from(curve: Curve, slack: Reals, starts: Ints, limit: int) -> tuple[Ints, Reals]:
    """For each start, how many further points one line can follow, and that line's slope."""
    xs, ys = curve.xs, curve.ys
    limit = max(1, min(limit, len(xs) - 1 - int(starts[0])))
    ahead = starts + np.arange(1, limit + 1)[:, None]
    exists, ahead = ahead < len(xs), np.minimum(ahead, len(xs) - 1)
    run, rise = np.maximum(xs[ahead] - xs[starts], 1), ys[ahead] - ys[starts]
    least = np.maximum.accumulate((rise - slack[ahead]) / run)
    most = np.minimum.accumulate((rise + slack[ahead]) / run)
    reaches = np.sum((least <= most) & exists, axis=0)
    # The slight slope that lengthens a long flat stretch a little would need a very fine scale.
    flat, each = np.sum((least <= 0) & (most >= 0) & exists, axis=0), np.arange(len(starts))
    nearly = (flat > 0) & (run[flat - 1, each] >= _NEARLY * run[reaches - 1, each])
    reaches = np.where(nearly, flat, reaches)
    last = np.maximum(reaches - 1, 0), each
    low, high = least[last], most[last]
    return reaches, np.where((low <= 0) & (high >= 0), 0.0, (low + high) / 2)
