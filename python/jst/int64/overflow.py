"""Finding a value that leaves its checked range, and saying what would have held it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from jst.errors import OutOfRangeError
from jst.int64.graph import Tensor
from jst.int64.interval import INT64
from jst.int64.ops import RangeCheck
from jst.tensors import Array

_MARGIN = 1.02
"""Another quantization rounds differently, so its values differ a little."""
_MOST_HEADROOM = 2.0**40


@dataclass(frozen=True)
class Excess:
    """The value that lies furthest outside a check, and the check's limits, all as real values."""

    check: RangeCheck
    value: float
    low: float
    high: float

    @property
    def headroom(self) -> float | None:
        """The factor on the observed peak that reaches the value, if more headroom is the cure."""
        if self.check.headroom is None or not self.check.peak:
            return None
        needed = _MARGIN * abs(self.value) / self.check.peak
        return needed if self.check.headroom < needed < _MOST_HEADROOM else None


def find_excess(
    tensor: Tensor, value: Array, given: tuple[Array, int] | None = None
) -> Excess | None:
    """The excess, if `tensor` is a range check that `value` fails.

    For the check of an input, `given` holds the real values and their scale.
    """
    if not isinstance(tensor.op, RangeCheck) or not value.size:
        return None
    bounds = tensor.op.bounds & INT64
    below, above = bounds.low - value.min().item(), value.max().item() - bounds.high
    if below <= 0 and above <= 0:
        return None
    place = int(value.argmin() if below > above else value.argmax())
    scale = given[1] if given else tensor.scale
    real = given[0].flat[place] if given else value.flat[place].item() / scale
    return Excess(tensor.op, float(real), float(bounds.low / scale), float(bounds.high / scale))


def out_of_range(first: Excess, later: Iterable[Excess]) -> OutOfRangeError:
    """The error for `first`. The headroom that it names also covers the `later` checks."""
    numbers = (first.value, first.low, first.high)
    shown = ([f"{number:.{digits}g}" for number in numbers] for digits in range(6, 18))
    value, low, high = next((texts for texts in shown if texts[0] not in texts[1:]), numbers)
    return OutOfRangeError(
        f"Tensor '{first.check.subject}' holds {value}, outside its checked range [{low}, {high}].",
        _remedy(first, later),
    )


def _remedy(first: Excess, later: Iterable[Excess]) -> str:
    if not math.isfinite(first.value):
        return "Check the input: it must be finite."
    if first.check.headroom is None or first.check.peak is None:
        return "Check the input, or quantize again with data (-d) or a wider --input-range."
    if first.headroom is None:
        return "Check the input, or quantize again with calibration data (-d) that includes it."
    needed = max(excess.headroom or 0 for excess in (first, *later))
    return (
        f"--headroom {math.ceil(needed)} would have held; this model has {first.check.headroom:g}. "
        "Quantize again with that, or with calibration data (-d) that includes such inputs."
    )
