"""Constraints that rest on a random challenge: lookups, and large bilinear maps.

Each turns its claim into a polynomial identity in two challenges r and s, and tests that at one
point. All that the prover chooses is committed to first, so a false identity is a fixed polynomial
that is not zero, and by the Schwartz-Zippel lemma it vanishes at few points.

- Lookups (Haböck, "Multivariate lookups based on logarithmic derivatives", 2022) assert
  Σ 1 / (α − query) = Σ multiplicity / (α − row).
- Freivalds' check ("Probabilistic machines can use less running time", 1977) asserts
  Σ r^i s^j (form(a, b) − c)[i, j] = 0. The weights factor into one for a and one for b, so the
  cost follows the sizes of a, b and c, and not the number of multiplications.

r is the hash of the commitment, and s = r^(2^40). Small powers of one challenge are not
independent: with s = r², the errors e·r² and −e·s cancel. But every identity has a degree in r
below 2^40, because no tensor or table is that large. Its monomials r^i s^j therefore stay distinct
as r^(i + j·2^40), so a false identity stays a polynomial that is not zero, of degree below 2^72.
It vanishes for one r in 2^180, which needs no assumption about a second hash.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jst.backends.base import SHARED
from jst.backends.groth16.system import CHALLENGE, ONE, Cells, Kind, System
from jst.backends.terms import align, fan_in, slide, windows
from jst.circuit.integers import bilinear_shape
from jst.circuit.program import BilinearForm, Contraction, Convolution, Elementwise
from jst.tensors import Array, Shape

GAP_BITS = 40

Fixed = Literal["a", "b"] | None
"""Which operand is a constant."""

TERMS_IN_TIME, TERMS_IN_MEMORY = 1024, 128
"""A constraint and its wire take the time of about 1,000 terms, but the memory of only 64. Twice
that memory is accepted for the time that it saves."""
_FEW_TERMS = 1 << 22
"""The memory of fewer terms than these is not worth any time."""


class Powers:
    """1, x, x², … for x = the challenge^(2^squarings), each made once and only when needed."""

    def __init__(self, system: System, squarings: int) -> None:
        self._system = system
        self._squarings = squarings
        self._known = ONE.reshape(1)

    def first(self, count: int) -> Cells:
        """The powers below `count`."""
        system = self._system
        layer, system.layer = system.layer, SHARED
        while len(self._known) < count:
            if len(self._known) == 1:
                more = CHALLENGE.reshape(1)
                for _ in range(self._squarings):
                    more = system.multiply(more, more)
            else:
                factors = self._known[1 : 1 + count - len(self._known)]
                more = system.multiply(factors, self._known[-1])
            self._known = np.concatenate([self._known, more])
        system.layer = layer
        return self._known[:count]

    def fold(self, x: Array, constant: bool = False) -> Cells:
        """Σ x[..., i] × power i, for cells, or at no constraint for `constant` values."""
        if constant:
            return self._system.dot(self.first(x.shape[-1]), x)
        if x.shape[-1] == 1:
            return x[..., 0]
        scaled = self._system.multiply(x[..., 1:], self.first(x.shape[-1])[1:])
        return self._system.sum(np.concatenate([x[..., :1], scaled], axis=-1))


class Challenges:
    """The powers of r and of s."""

    def __init__(self, system: System) -> None:
        self.r = Powers(system, 0)
        self.s = Powers(system, GAP_BITS)


class Lookups:
    """All lookups in one table.

    A query that is no row puts a pole on the left that nothing on the right can match, whatever
    the multiplicities: it would have to occur as often as the field has elements to vanish. Rows
    of several columns are folded with r, and α is then s. Each table has a sum of its own, so a
    row of one cannot stand in for a row of another.
    """

    def __init__(self, system: System, challenges: Challenges, table: Array) -> None:
        self._system = system
        self._table = table
        self._r = challenges.r
        self._alpha = (challenges.s if table.shape[1] > 1 else challenges.r).first(2)[1]
        self._fractions: list[Cells] = []

    def add(self, queries: Cells) -> None:
        """Look up `queries` [..., C], for C constraints each."""
        gaps = self._system.subtract(self._alpha, self._r.fold(queries))
        self._fractions.append(self._system.elementwise(Kind.QUOTIENT, ONE, gaps).ravel())

    def close(self, multiplicities: Cells) -> None:
        """Compare the two sums, for a constraint per row and one more."""
        system = self._system
        system.layer = SHARED
        rows = system.dot(self._r.first(self._table.shape[1]), self._table)
        shares = system.elementwise(
            Kind.QUOTIENT, multiplicities, system.subtract(self._alpha, rows)
        )
        fractions = np.concatenate(self._fractions)
        system.assert_zero(system.subtract(system.sum(fractions), system.sum(shares)))


@dataclass(frozen=True)
class Strategy:
    """A way to check form(a, b), and about what it costs."""

    challenge: bool
    constraints: int
    terms: int


def cheaper_strategy(form: Contraction | Convolution, a: Shape, b: Shape, fixed: Fixed) -> Strategy:
    """With a constant side, multiplications are terms and no constraints, but terms add up too."""
    products = math.prod(bilinear_shape(form, a, b)) * fan_in(form, b)
    direct = Strategy(False, 0, products) if fixed else Strategy(False, products, 0)
    if not products or (isinstance(form, Convolution) and fixed == "a"):
        return direct
    folded = _folded(form, a, b, fixed)
    saved = direct.terms - folded.terms
    worth = TERMS_IN_MEMORY if saved > _FEW_TERMS else TERMS_IN_TIME
    cheaper = saved > worth * folded.constraints if fixed else products > folded.constraints
    return folded if cheaper else direct


def _folded(form: Contraction | Convolution, a: Shape, b: Shape, fixed: Fixed) -> Strategy:
    """The challenge check, as `assert_bilinear` writes it. A constant is folded by a plain sum."""
    left, right, result = map(math.prod, (a, b, bilinear_shape(form, a, b)))
    if isinstance(form, Contraction):
        (n, k), m = a[-2:], b[-1]
        folds = (fixed != "a") * (left - left // n) + (fixed != "b") * (right - right // m)
        rest = result + result // (n * m) * k + n + m
        return Strategy(True, folds + rest + GAP_BITS, left + right)
    depth = math.prod(b[1:])
    rest = left + result + (1 + a[0]) * form.group * depth + math.prod(a[2:]) + b[0]
    windows = result // b[0] * form.group * depth
    return Strategy(True, (not fixed) * right + rest + GAP_BITS, right + windows)


def assert_bilinear(
    system: System,
    challenges: Challenges,
    form: BilinearForm,
    a: Array,
    b: Array,
    c: Cells,
    fixed: Fixed = None,
) -> None:
    """Assert form(a, b) = c in the cheaper way.

    An operand holds cells, unless it is the `fixed` one. That is for the challenge check only.
    """
    if isinstance(form, Elementwise):
        return system.assert_product(a, b, c)
    if fixed or cheaper_strategy(form, a.shape, b.shape, fixed).challenge:
        if isinstance(form, Contraction):
            return _check_contraction(system, challenges, a, b, c, fixed)
        return _check_convolution(system, challenges, form, a, b, c, fixed)
    left, right = align(form, a, b)
    return _assert_dot(system, left, right, c.reshape(np.broadcast(left, right).shape[:-1]))


def _assert_dot(system: System, a: Cells, b: Cells, c: Cells) -> None:
    """(a × b).sum(-1) = c, with the last product as the assertion."""
    others = system.sum(system.multiply(a[..., :-1], b[..., :-1]))
    system.assert_product(a[..., -1], b[..., -1], system.subtract(c, others))


def _check_contraction(
    system: System, challenges: Challenges, a: Array, b: Array, c: Cells, fixed: Fixed
) -> None:
    """Row i weighs r^i and column j weighs s^j. Each matrix of a batch has its own equation."""
    r, s = challenges.r, challenges.s
    left, right = r.fold(a.swapaxes(-1, -2), fixed == "a"), s.fold(b, fixed == "b")
    _assert_dot(system, left, right, r.fold(s.fold(c)))


def _check_convolution(
    system: System,
    challenges: Challenges,
    form: Convolution,
    x: Cells,
    w: Array,
    y: Cells,
    fixed: Fixed,
) -> None:
    """Filter m of a group weighs s^m. Each image and group has its own equation.

    Cut the padded input into a grid of stride-sized tiles, and weigh each input by r^(its tile's
    number). Output p meets, through kernel offset k, the tile numbered tile(p) + shift(k). So with
    the weight r^(last − shift(k)) on each offset, all of p's terms weigh r^(tile(p) + last).
    """
    window, rank = form.window, x.ndim - 2
    starts, padded = window.pads[:rank], window.padded(x.shape)[2:]
    grid = [-(-size // stride) for size, stride in zip(padded, window.strides, strict=True)]
    tiles = np.ravel_multi_index(
        np.ix_(*(np.arange(n) // stride for n, stride in zip(padded, window.strides, strict=True))),
        grid,
    )
    inside = tuple(slice(a, a + size) for a, size in zip(starts, x.shape[2:], strict=True))
    met = slide(tiles, window)
    shifts, last = met[0], met[0, -1]
    r = challenges.r.first(math.prod(grid))

    weighed = windows(system.multiply(x, r[tiles[inside]]), window)
    inputs = system.sum(weighed.swapaxes(-1, -2)).reshape(len(x), form.group, -1)
    by_group = w.reshape(form.group, len(w) // form.group, w.shape[1], -1)
    folded = challenges.s.fold(np.moveaxis(by_group, 1, -1), fixed == "b")
    filters = system.multiply(folded, r[last - shifts])
    outputs = system.multiply(y.reshape(len(x), *by_group.shape[:2], -1), r[met[:, 0] + last])
    total = challenges.s.fold(system.sum(outputs))
    _assert_dot(system, inputs, filters.reshape(form.group, -1), total)
