"""The message for a value that leaves its checked range."""

import math

from jst.errors import OutOfRangeError
from jst.int64.graph import Tensor
from jst.int64.interval import INT64, Interval
from jst.int64.ops import RangeCheck
from jst.tensors import Array, Ints


def check_range(checked: Tensor, value: Ints, given: tuple[Array, int] | None = None) -> None:
    """Raise unless `value` passes the RangeCheck `checked`.

    For an input, `given` holds its real values and its scale.
    """
    check = checked.op
    assert isinstance(check, RangeCheck)
    bounds, seen = check.bounds & INT64, Interval.of(value)
    if seen in bounds or not value.size:
        return
    scale = given[1] if given else checked.scale
    below = bounds.low - seen.low > seen.high - bounds.high
    place = int(value.argmin() if below else value.argmax())
    real = float(given[0].flat[place] if given else int(value.flat[place]) / scale)
    low, high = float(bounds.low / scale), float(bounds.high / scale)
    digits = next((n for n in range(6, 17) if _distinct(real, low if below else high, n)), 17)
    raise OutOfRangeError(
        f"Tensor '{check.subject}' holds {real:.{digits}g}, outside its checked range "
        f"[{low:.{digits}g}, {high:.{digits}g}].",
        _remedy(check, real),
    )


def _distinct(a: float, b: float, digits: int) -> bool:
    return f"{a:.{digits}g}" != f"{b:.{digits}g}"


def _remedy(check: RangeCheck, real: float) -> str:
    if not math.isfinite(real):
        return "Check the input: it must be finite."
    if check.headroom is None or check.peak is None:
        return "Check the input, or quantize again with data (-d) or a wider --input-range."
    needed = abs(real) / check.peak if check.peak else math.inf
    if not check.headroom * 0.99 < needed < 1e15:
        return "Check the input, or quantize again with calibration data (-d) that includes it."
    return (
        f"--headroom {math.floor(max(needed * 1.01, check.headroom)) + 1} would have held it "
        f"(this model has {check.headroom:g}). Quantize again with that, or with calibration "
        "data (-d) that includes such inputs."
    )
