"""What a planning rule sees of the value that it builds."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from jst.errors import ModelError
from jst.int64.graph import Op, Tensor, apply
from jst.int64.interval import Interval
from jst.quantize.planning import fixed
from jst.quantize.planning.precision import Precision
from jst.quantize.real import Value


@dataclass(frozen=True)
class Scope:
    """One value under construction.

    `fetch` gives a computed operand as it is held, or narrower when the rule is tried again
    for want of room. `rounded` and `checked` always give those forms.
    """

    value: Value
    precision: Precision
    fetch: Callable[[Value], Tensor]
    rounded: Callable[[Value], Tensor]
    checked: Callable[[Value], Tensor]

    def apply(self, op: Op, *operands: Tensor, scale: Fraction) -> Tensor:
        """Apply a primitive within this value's layer."""
        return apply(op, *operands, scale=scale, layer=self.value.layer)

    def at(self, operand: Value, scale: Fraction) -> Tensor:
        """An operand, constant or computed, at `scale`."""
        if operand.constant is not None:
            return fixed.scaled(operand.constant, scale, self.value.layer)
        return fixed.convert(self.fetch(operand), scale)

    def narrow(self, operand: Value) -> Tensor:
        """A computed operand, rounded at least."""
        return self.checked(operand) if self.fetch == self.checked else self.rounded(operand)

    def bounded(self, x: Tensor) -> Tensor:
        """This value's result x, checked against its range."""
        return self.precision.check(self.value, x)

    def restrict(self, x: Tensor, bounds: Interval, purpose: str) -> Tensor:
        """x, checked against bounds that this node's arithmetic needs."""
        if x.interval in bounds:
            return x
        if self.precision.headroom is None:
            raise ModelError(
                f"The input range does not prove that node '{self.value.layer}' {purpose}.",
                "Narrow --input-range, or give --headroom a number.",
            )
        return fixed.check(x, bounds)
