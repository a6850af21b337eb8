"""Finding a value that leaves its checked range, and saying what would have held it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from jst.errors import OutOfRangeError
from jst.int64.graph import Graph, Port, Tensor
from jst.int64.interval import INT64
from jst.int64.ops import RangeCheck
from jst.tensors import Array

_MARGIN = 1.02
"""Another quantization rounds differently, so its values differ a little."""
_MOST_HEADROOM = 2.0**40

Given = Sequence[tuple[Array, Port]]
"""A sample's inputs as the user gave them."""


@dataclass(frozen=True)
class Excess:
    """The value that lies furthest outside a check, and the check's limits, all as real values."""

    check: RangeCheck
    value: float
    low: float
    high: float
    place: str = ""
    """Where in the tensor the value stands, if its columns have ranges of their own."""
    peak: float | None = None
    """The observed peak of that column."""

    @property
    def headroom(self) -> float | None:
        """The factor on the observed peak that reaches the value, if more headroom is the cure."""
        if self.check.headroom is None or not self.peak:
            return None
        needed = _MARGIN * abs(self.value) / self.peak
        return needed if self.check.headroom < needed < _MOST_HEADROOM else None


def find_excess(graph: Graph, tensor: Tensor, value: Array, given: Given = ()) -> Excess | None:
    """The excess, if `tensor` is a range check that `value` fails, for one sample or a stack."""
    if not isinstance(tensor.op, RangeCheck) or not value.size:
        return None
    bounds = tensor.op.bounds & INT64
    below, above = bounds.low - value.min().item(), value.max().item() - bounds.high
    if below <= 0 and above <= 0:
        return None
    place = int(value.argmin() if below > above else value.argmax())
    scale, peak, where = float(tensor.scale), tensor.op.peak, ""
    if not any(_checks_input(tensor, port) for _, port in given):
        factors = graph.factors(tensor)
        factor = float(np.broadcast_arrays(factors, value)[0].flat[place])
        scale, peak = scale * factor, peak and peak / factor
        where = _index(tensor, place % tensor.size) * (factors.size > 1)
    real = value.flat[place].item() / scale
    for x, port in given:
        if _checks_input(tensor, port):
            real, own = (
                float(x.flat[place]),
                float(np.broadcast_to(port.scale, x.shape).flat[place]),
            )
            if port.encoding.ordinal or own != scale:
                where, peak = _place(port, place), peak and peak * scale / own
            scale = own
            if port.encoding.ordinal and tensor.operands[0] is port.tensor:
                ends = port.encoding.decode([bounds.low, bounds.high], ())
                low, high = (end if isinstance(end, float) else math.nan for end in ends)
                return Excess(tensor.op, real, low, high, where)
            if port.encoding.ordinal and bounds.low == bounds.high:
                return Excess(tensor.op, real, math.nan, math.nan, where)
    return Excess(tensor.op, real, bounds.low / scale, bounds.high / scale, where, peak)


def _checks_input(check: Tensor, port: Port) -> bool:
    """An input of ordinals is checked once as such, and again where it is turned into reals."""
    if port.encoding.ordinal:
        return (check.layer, check.source) == (port.spec.name, port.spec.name)
    return check.operands[0] is port.tensor and not port.encoding.words


def _place(port: Port, place: int) -> str:
    if place < len(port.spec.columns):
        return f" in column '{port.spec.columns[place]}'"
    return _index(port.tensor, place)


def _index(tensor: Tensor, place: int) -> str:
    index = [int(i) for i in np.unravel_index(place, tensor.shape)]
    return f" at {index}" * (tensor.size > 1)


def out_of_range(first: Excess, later: Iterable[Excess], given: Given = ()) -> OutOfRangeError:
    """The error for `first`. The headroom that its details name also covers the `later` checks."""
    subject = first.check.subject
    if first.low == first.high and (unknown := _unknown_words(given)):
        remedy = "Check the spelling, or export an encoder that ignores unknown categories."
        fails = f"The model fails at '{subject}'. It does not know"
        details = f"{fails} {', '.join(unknown)}.\n{remedy}"
        return OutOfRangeError(f"{fails} a word of the input.", remedy, details)
    numbers = (first.value, first.low, first.high)
    shown = ([f"{number:.{digits}g}" for number in numbers] for digits in range(6, 18))
    value, low, high = next((texts for texts in shown if texts[0] not in texts[1:]), numbers)
    holds = f"Tensor '{subject}' holds {value}{first.place}"
    if math.isnan(first.high):
        details = f"{holds}, which the model does not take.\n{_remedy(first, ())}"
    else:
        details = f"{holds}, outside its checked range [{low}, {high}].\n{_remedy(first, later)}"
    return OutOfRangeError(
        f"Tensor '{subject}' holds a value outside its checked range.",
        "Check the input. The model's owner can quantize it again, with more --headroom or with "
        "calibration data that includes such inputs.",
        details,
    )


def _unknown_words(given: Given) -> list[str]:
    return [
        f"{word!r} in input '{port.spec.name}'"
        for x, port in given
        for word in (x.flat if port.encoding.words else ())
        if word not in port.encoding.words
    ]


def _remedy(first: Excess, later: Iterable[Excess]) -> str:
    if not math.isfinite(first.value):
        return "Check the input: it must be finite."
    if first.check.headroom is None or first.check.peak is None:
        return (
            "Check the input, or quantize again with calibration data (-d) that includes such "
            "inputs, and a wider --input-range if you gave one."
        )
    if first.headroom is None:
        return "Check the input, or quantize again with calibration data (-d) that includes it."
    needed = max(excess.headroom or 0 for excess in (first, *later))
    return (
        f"--headroom {math.ceil(needed)} would have held; this model has {first.check.headroom:g}. "
        "Quantize again with that, or with calibration data (-d) that includes such inputs."
    )
