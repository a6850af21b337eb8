"""Closed integer intervals, in Python's unbounded integers."""

from dataclasses import dataclass

from jst.tensors import Array


@dataclass(frozen=True)
class Interval:
    """All integers from `low` to `high`, both included."""

    low: int
    high: int

    @classmethod
    def of(cls, values: Array) -> "Interval":
        """The smallest interval that holds `values`."""
        return cls(int(values.min()), int(values.max())) if values.size else cls(0, 0)

    @property
    def peak(self) -> int:
        """The largest magnitude."""
        return max(-self.low, self.high)

    @property
    def signed_bits(self) -> int:
        """The width of the narrowest two's complement type that holds it."""
        return max(-self.low - 1, self.high, 0).bit_length() + 1

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __sub__(self, other: "Interval") -> "Interval":
        return self + -other

    def __mul__(self, other: "Interval") -> "Interval":
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(corners), max(corners))

    def __or__(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def __contains__(self, other: "Interval") -> bool:
        return self.low <= other.low and other.high <= self.high


INT64 = Interval(-(2**63) + 1, 2**63 - 1)
"""What a tensor may hold. The lowest int64 is left out: it marks an input with no int64 form."""
