"""The log-derivative argument that values are rows of a table."""

import numpy as np

from jst.backends.base import SHARED
from jst.backends.groth16.challenges import Challenges
from jst.backends.groth16.system import ONE, Cells, Kind, System
from jst.tensors import Array


class Lookups:
    """All lookups in one table: Σ 1 / (α − query) = Σ multiplicity / (α − row).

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
