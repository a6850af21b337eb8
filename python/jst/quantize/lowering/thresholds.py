"""Comparing a tensor with constants: exactly where its origin allows, else in fixed point."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jst.quantize.algebra import reshape
from jst.quantize.lowering import compare
from jst.quantize.lowering.layout import positions, route
from jst.quantize.lowering.origins import Origin, Question, in_order
from jst.quantize.real import Step, UnsupportedError, Value, lift
from jst.tensors import Array, Ints

COARSE = 2**8
"""Multiples of 1 / this are held exactly at the scales that comparisons get."""

_ROUNDED: dict[str, Callable[[Value, Array], Value]] = {
    "GTE": compare.at_least,
    "GT": compare.greater,
    "LEQ": lambda x, threshold: compare.at_least(threshold, x),
    "LT": lambda x, threshold: compare.greater(threshold, x),
    "EQ": compare.equal,
}


@dataclass(frozen=True)
class Compared:
    """An operand, and its origin."""

    value: Value
    origin: Origin

    def each(self, mode: str, thresholds: Array) -> Value:
        """`test` for every element, against thresholds that broadcast."""
        places, limits = np.broadcast_arrays(positions(self.value.shape), thresholds)
        return reshape(self.test(mode, places.ravel(), limits.ravel()), places.shape)

    def test(
        self, mode: str, places: Ints, thresholds: Array, if_missing: Array | None = None
    ) -> Value:
        """1 where the element at a place is GTE, GT, LEQ, LT or EQ its threshold.

        As in floats, NaN passes no test. `if_missing` says otherwise, and lets inputs be missing.
        """
        for source, inner in self.origin.sources(places):
            (source.compared if if_missing is None else source.handled)[inner] = True
        outcomes = np.zeros(len(places), bool) if if_missing is None else if_missing
        question = Question(places, *_bounds(mode, thresholds), outcomes)
        exact = self.origin.exact[places] & (self.value.constant is None)
        answers = [(exact, self.origin.answer(question[exact]))] if exact.any() else []
        if not exact.all():
            answers.append((~exact, self._rounded(mode, places[~exact], thresholds[~exact])))
        return in_order(answers)

    def missing(self) -> Value:
        """1 for each element that is NaN. Inputs may then be missing there."""
        places = np.arange(self.value.size)
        if not self.origin.exact.any():
            return lift(np.zeros(self.value.shape, np.int64))
        flags = self.test("EQ", places, np.full(len(places), np.nan), np.ones(len(places), bool))
        return reshape(flags, self.value.shape)

    def _rounded(self, mode: str, places: Ints, thresholds: Array) -> Value:
        """Thresholds that no finite value can meet or miss are settled here."""
        settled = ~(np.abs(thresholds) < 2.0**62)
        known = Question(places, *_bounds(mode, thresholds), settled).holds_for(np.zeros(1))
        answers = [(settled, lift(known[settled]))]
        if not settled.all():
            if mode == "EQ" and (thresholds[~settled] * COARSE % 1).any():
                raise UnsupportedError("equality of these floats would not survive rounding")
            x = route(self.value, places[~settled])
            answers.append((~settled, banded(_ROUNDED[mode](x, thresholds[~settled]), mode)))
        return in_order(answers)


def banded(comparison: Value, name: str = "comparison") -> Value:
    """A comparison, marked so that users are told how near a tie it may differ from floats."""
    pending, count = [comparison], 0
    while pending:
        value = pending.pop()
        if not isinstance(value.op, Step):
            pending += value.operands
        elif not value.operands[0].integer:
            value.op, count = Step(f"{name} {count}"), count + 1
    return comparison


def _bounds(mode: str, thresholds: Array) -> tuple[Array, Array]:
    """The least and the greatest value that pass. Nothing passes against NaN."""
    if mode == "EQ" and thresholds.dtype.kind == "i":
        return thresholds, thresholds
    limits = thresholds.astype(np.float64)
    far = np.full(limits.shape, np.inf)
    low = {"GTE": limits, "GT": np.nextafter(limits, far), "EQ": limits}.get(mode, -far)
    high = {"LEQ": limits, "LT": np.nextafter(limits, -far), "EQ": limits}.get(mode, far)
    return np.where(np.isnan(limits), far, low), np.where(np.isnan(limits), -far, high)
