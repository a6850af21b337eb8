"""Every witness of a tiny program in a small prime field, where wrapping is within reach.

This interpreter shares nothing with the solver and calls no hint: each private value and each
piece of advice takes every value in the field, and the assertions alone weed them out.
"""

import math

import numpy as np

from jst.backends.terms import PADDING, taps
from jst.circuit import program as p
from jst.int64.movement import spelled_out

_BATCH = 1 << 15


def witnesses(program, prime):
    """Batches of satisfying assignments, each {ref: residues [witness, element]}."""
    yield from _Search(program, prime).extend(0, {}, 1)


def columns(program, batch, kind):
    """The values of all instructions of one kind, side by side."""
    count = len(next(iter(batch.values())))
    parts = [batch[ref] for ref in batch if isinstance(program.instructions[ref], kind)]
    return np.hstack([np.zeros((count, 0), np.int64), *parts])


def relation(program, prime):
    """All (private values, public values) that some advice makes acceptable."""
    found = set()
    for batch in witnesses(program, prime):
        private, public = (columns(program, batch, kind).tolist() for kind in (p.Private, p.Public))
        found.update(zip(map(tuple, private), map(tuple, public), strict=True))
    return found


def signed(residues, prime):
    return (residues + prime // 2) % prime - prime // 2


class _Search:
    def __init__(self, program, prime):
        self.program, self.prime = program, prime

    def extend(self, start, known, count):
        for ref in range(start, len(self.program.instructions)):
            instruction = self.program.instructions[ref]
            if isinstance(instruction, p.Private | p.Advice):
                yield from self.branch(ref, known, count)
                return
            if isinstance(instruction, p.Definition):
                known = known | {ref: self.value(instruction, known, count) % self.prime}
                continue
            kept = np.flatnonzero(self.holds(instruction, known, count).all(1))
            known, count = {ref: value[kept] for ref, value in known.items()}, len(kept)
            if not count:
                return
        yield known

    def branch(self, ref, known, count):
        places = self.prime ** np.arange(math.prod(self.program.shape(ref)))
        total = count * self.prime ** len(places)
        for first in range(0, total, _BATCH):
            choice, parent = np.divmod(np.arange(first, min(first + _BATCH, total)), count)
            grown = {ref: value[parent] for ref, value in known.items()}
            grown[ref] = choice[:, None] // places % self.prime
            yield from self.extend(ref + 1, grown, len(parent))

    def value(self, instruction, known, count):
        match instruction:
            case p.Public():
                return known[instruction.x]
            case p.Constant(shape, values):
                return np.tile(self.fixed(values, shape), (count, 1))
            case p.Select(_, sources, route):
                indices = spelled_out(route.evaluate, list(map(self.program.shape, sources)))
                return np.hstack([known[source] for source in sources])[:, indices.ravel()]
            case p.Combine(shape, terms, coefficients, offset):
                parts = zip(terms, coefficients, strict=True)
                scaled = (self.spread(t, shape, known) * self.fixed(c, shape) for t, c in parts)
                return sum(scaled) + self.fixed(offset, shape)
            case p.Product(_, form, a, b):
                return self.product(form, a, b, known)

    def holds(self, instruction, known, count):
        match instruction:
            case p.AssertZero(x):
                return known[x] == 0
            case p.AssertRange(x, low, high):
                assert high - low < self.prime, "the field is too small for this range"
                return (known[x] - low) % self.prime <= high - low
            case p.AssertBilinear(form, a, b, c):
                return (self.product(form, a, b, known) - known[c]) % self.prime == 0
            case p.AssertTable(x, table):
                places = self.prime ** np.arange(table.shape[1])
                rows = known[x].reshape(count, -1, len(places))
                return np.isin(rows @ places, table % self.prime @ places)

    def fixed(self, values, shape):
        return np.broadcast_to(values % self.prime, shape).astype(np.int64).ravel()

    def spread(self, ref, shape, known):
        own = self.program.shape(ref)
        places = np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape)
        return known[ref][:, places.ravel()]

    def product(self, form, a, b, known):
        i, j = taps(form, self.program.shape(a), self.program.shape(b))
        return (known[a][:, i] * (i != PADDING) * known[b][:, j]).sum(-1)
