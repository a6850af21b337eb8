"""Two challenges that act as independent ones, r and s, and their powers.

r is the hash of the commitment to all that the prover chose, and s = r^(2^40). Small powers of
one challenge are not independent: with s = r², the errors e·r² and −e·s cancel. But every identity
that we check is a polynomial P(r, s) whose degree in r is below 2^40, because no tensor or table
is that large. Its monomials r^i s^j therefore stay distinct as r^(i + j·2^40), so a false
identity stays a polynomial that is not zero, of degree below 2^72. It vanishes for one r in
2^180, which needs no assumption about a second hash.
"""

import numpy as np

from jst.backends.base import SHARED
from jst.backends.groth16.system import CHALLENGE, ONE, Cells, System
from jst.tensors import Array

GAP_BITS = 40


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
