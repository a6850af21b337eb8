"""Resizing.

Along each axis, every new element is a fixed weighted sum of a few old ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from jst.quantize.algebra import take
from jst.quantize.lowering.compare import where
from jst.quantize.lowering.layout import along, axis_of
from jst.quantize.lowering.registry import lowers
from jst.quantize.real import UnsupportedError, Value, lift
from jst.tensors import Array


@dataclass(frozen=True)
class _Axis:
    """One axis's old and new length, the stated scale, and the part of it to crop."""

    old: int
    new: int
    scale: np.float32
    start: float
    end: float


def _half_pixel(i: Array, a: _Axis) -> Array:
    return (i + 0.5) / a.scale - 0.5


def _crop(i: Array, a: _Axis) -> Array:
    if a.new == 1:
        return i + (a.start + a.end) / 2 * (a.old - 1)
    return a.start * (a.old - 1) + i * (a.end - a.start) * (a.old - 1) / (a.new - 1)


# These run in float32, as runtimes do, because that decides ties between two nearest elements.
_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda i, a: _half_pixel(i, a) + (a.old - a.new / a.scale) / 2,
    "pytorch_half_pixel": lambda i, a: _half_pixel(i, a) if a.new > 1 else i,
    "align_corners": lambda i, a: i * (a.old - 1) / max(a.new - 1, 1),
    "asymmetric": lambda i, a: i / a.scale,
    "tf_half_pixel_for_nn": lambda i, a: (i + 0.5) / a.scale,
    "tf_crop_and_resize": _crop,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@lowers("Resize", note="nearest, linear and cubic")
def _resize(
    x: Value,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    chosen = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    old = np.array([x.shape[axis] for axis in chosen], np.float32)
    plans = _plan(old, roi, scales, sizes, keep_aspect_ratio_policy)
    if all(plan.new == plan.old for plan in plans):
        return x  # ONNX Runtime then copies, whatever the scales and the region are.
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    inside = lift(1)
    for axis, plan in zip(chosen, plans, strict=True):
        if plan.scale == 1 or (antialias and plan.new == plan.old):
            continue
        at = _COORDINATES[coordinate_transformation_mode](np.arange(plan.new, dtype="f"), plan)
        inside = inside * along(lift((at >= 0) & (at <= plan.old - 1)), axis, x.rank)
        if mode == "nearest":
            x = take(x, _NEAREST[nearest_mode](at).clip(0, plan.old - 1), axis)
        else:
            kernel = partial({"linear": _triangle, "cubic": _cubic}[mode], a=cubic_coeff_a)
            width = 1 / min(float(plan.scale), 1) if antialias else 1
            x = _interpolate(x, axis, at, kernel, width, bool(exclude_outside))
    return where(inside, x, extrapolation_value) if crops else x


def _plan(
    old: Array, roi: Array | None, scales: Array | None, sizes: Array | None, policy: str
) -> list[_Axis]:
    if sizes is not None and sizes.size:
        new, factors = sizes, sizes.astype(np.float32) / old
        if policy != "stretch":
            factors[:] = {"not_larger": factors.min(), "not_smaller": factors.max()}[policy]
            new = np.floor(factors * old + 0.5)
    elif scales is not None and scales.size:
        factors = scales.astype(np.float32)
        new = np.floor(factors * old)
    else:
        raise UnsupportedError("it has neither scales nor sizes")
    if new.min() < 1:
        raise UnsupportedError("its result is empty")
    bounds = roi.reshape(2, -1) if roi is not None and roi.size else np.outer([0, 1], old > 0)
    rows = zip(old, new, factors, *bounds.tolist(), strict=True)
    return [_Axis(int(a), int(b), factor, start, end) for a, b, factor, start, end in rows]


def _interpolate(
    x: Value, axis: int, at: Array, kernel: Callable[[Array], Array], width: float, exclude: bool
) -> Value:
    reach = math.ceil(2 * width)
    places = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    weights = kernel(np.abs(places - at) / width)
    nearest = places.clip(0, x.shape[axis] - 1)
    if exclude:
        weights *= places == nearest
    sums = weights.sum(0)
    first, *others = (
        take(x, index, axis) * along(lift(weight), axis, x.rank)
        for index, weight in zip(nearest, weights / np.where(sums, sums, 1), strict=True)
        if weight.any()
    )
    return sum(others, first)


def _triangle(d: Array, a: float) -> Array:
    return np.asarray(np.maximum(1 - d, 0))


def _cubic(d: Array, a: float) -> Array:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.asarray(np.select([d < 1, (d > 1) & (d < 2)], [near, far]))
