"""Interval arithmetic on one Combine."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from jst.circuit.program import Combine, Instruction, Ref
from jst.int64.interval import Interval

_ZERO, _ONE = Interval(0, 0), Interval(1, 1)


@dataclass(frozen=True)
class Sum:
    """Σ coefficient × tensor + offset, with each array of numbers known by its interval."""

    terms: list[tuple[Ref, Interval]]
    offset: Interval

    @classmethod
    def of(cls, ref: Ref, instruction: Instruction) -> "Sum":
        """The sum that a Combine defines. Any other tensor is its own only term."""
        if not isinstance(instruction, Combine):
            return cls([(ref, _ONE)], _ZERO)
        if not math.prod(instruction.shape):
            return cls([], _ZERO)
        coefficients = map(Interval.of, instruction.coefficients)
        terms = list(zip(instruction.terms, coefficients, strict=True))
        return cls(terms, Interval.of(instruction.offset))

    def bounds(self, known: Mapping[Ref, Interval]) -> Interval | None:
        """Its bounds, if all its terms are `known`."""
        if any(ref not in known for ref, _ in self.terms):
            return None
        return sum((factor * known[ref] for ref, factor in self.terms), self.offset)

    def solved(
        self, total: Interval, known: Mapping[Ref, Interval]
    ) -> Iterator[tuple[Ref, Interval]]:
        """Where each term with a coefficient of ±1 lies, if the sum lies in `total`."""
        for i, (ref, factor) in enumerate(self.terms):
            if factor in (_ONE, -_ONE):
                others = Sum(self.terms[:i] + self.terms[i + 1 :], self.offset)
                if rest := others.bounds(known):
                    yield ref, factor * (total - rest)

    def is_sum_of(self, a: "Sum", b: "Sum") -> bool:
        """Whether it is a + b in every element. Only single numbers as coefficients show that."""
        offset, left = a.offset + b.offset - self.offset, dict[Ref, Interval]()
        for ref, factor in (*a.terms, *b.terms, *((ref, -factor) for ref, factor in self.terms)):
            left[ref] = left.get(ref, _ZERO) + factor
        return all(interval == _ZERO for interval in (offset, *left.values()))
