"""The scale and the checked range of a model input."""

import math
from fractions import Fraction

import numpy as np

from jst.encoding import Encoding
from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.graph import Port, Tensor
from jst.int64.interval import INT64, Interval
from jst.int64.movement import Movement
from jst.quantize.optimize.rewrite import Readers
from jst.quantize.planning import fixed
from jst.quantize.planning.precision import Precision
from jst.quantize.real import Between, Require, Value
from jst.tensors import Shape, TensorSpec

_LEAST_INTEGER_LIMIT = 255
_COARSEST_EXACT = Fraction(1, 256)  # for a few more bits, integers that come as floats stay exact
_FAR, _FARTHEST = 2**53, 2**61


def plan_input(
    spec: TensorSpec, value: Value, readers: Readers, precision: Precision
) -> tuple[Port, Tensor]:
    """The input's port, and its tensor after the range check."""
    scale = Fraction(1) if value.integer else precision.scale(value)
    if value.factors is None and _COARSEST_EXACT <= scale < 1:
        scale = Fraction(1)
    given, limit = precision.options.input_range, precision.limit(value) or 0.0
    peak = None if given else precision.peak(value)
    if value.integer:
        limit = max(limit, _LEAST_INTEGER_LIMIT, _table_rows(value, readers))
    if value.integer and _only_compared(value, readers):
        limit = min(max(limit, _FAR), _FARTHEST)
    low, high = given or (-limit, limit)
    if not given and peak is None and not value.integer:
        bounds = precision.bounds(value, scale) or INT64
    else:
        # An end such as 0.1 is in range as the input's own type rounds it, too.
        ends = [low, high, *([] if value.integer else _as_stored([low, high], spec))]
        bounds = Interval(math.floor(min(ends) * scale), math.ceil(max(ends) * scale))
    if value.integer:
        bounds &= _type_range(spec)
    if bounds.peak >= 2**62:
        raise ModelError(
            f"Input '{spec.name}' reaches {max(-low, high):g}, too much for int64 at its scale.",
            "Normalize the input, or lower --scale-exponent.",
        )
    raw = Tensor(value.shape, INT64, scale=scale, layer=spec.name, source=spec.name)
    headroom = None if peak is None else precision.headroom
    return Port(spec, fixed.encoding_of(value, scale), raw), fixed.check(
        raw, bounds, headroom, peak
    )


def plan_words(spec: TensorSpec, words: tuple[str, ...], shape: Shape) -> tuple[Port, Tensor]:
    """The port of an input of text, and its tensor after the range check."""
    raw = Tensor(shape, INT64, layer=spec.name, source=spec.name)
    return Port(spec, Encoding(words=words), raw), fixed.check(raw, Interval(0, len(words)))


def _only_compared(value: Value, readers: Readers) -> bool:
    """Whether an integer is a code or a feature of trees, which may have any size."""
    reads, pending = [], [value]
    while pending:
        for reader in readers[pending.pop()]:
            if reader is not None and isinstance(reader.op, Movement | Require):
                pending.append(reader)
            else:
                reads.append(reader is not None and isinstance(reader.op, Between))
    return bool(reads) and all(reads)


def _as_stored(ends: list[float], spec: TensorSpec) -> list[float]:
    with np.errstate(over="ignore"):
        stored = np.array(ends).astype(spec.dtype).astype(np.float64)
    return [float(end) for end in stored if np.isfinite(end)]


def _type_range(spec: TensorSpec) -> Interval:
    if spec.dtype.kind == "b":
        return Interval(0, 1)
    if spec.dtype.kind not in "iu":
        return INT64
    return Interval(int(np.iinfo(spec.dtype).min), int(np.iinfo(spec.dtype).max))


def _table_rows(index: Value, readers: Readers) -> int:
    """The length of the longest table that an integer input indexes: any row may be asked for."""
    rows, seen, pending = 0, {index}, [index]
    while pending:
        for reader in readers[pending.pop()]:
            if reader is not None and isinstance(reader.op, ops.Lookup):
                rows = max(rows, reader.operands[1].shape[0])
            elif reader is not None and reader.integer and reader not in seen:
                seen.add(reader)
                pending.append(reader)
    return rows
