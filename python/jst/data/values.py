"""Converting samples to an input's element type without changing what they say."""

import math
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from jst.errors import DataError
from jst.tensors import Array, TensorSpec

_CHUNK_ELEMENTS = 1 << 18


def is_float(dtype: np.dtype[Any]) -> bool:
    """Tell whether `dtype` holds reals; bfloat16 and the 8-bit floats do."""
    return "float" in dtype.name


def is_text(dtype: np.dtype[Any]) -> bool:
    """Tell whether `dtype` holds strings or other objects."""
    return dtype.kind in "OSUT"


def integer_limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean type."""
    if dtype.kind == "b":
        return 0, 1
    info = ml_dtypes.iinfo(dtype.newbyteorder("="))  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)


def takes_missing(spec: TensorSpec) -> bool:
    """Tell whether NaN may stand for a missing value in this input."""
    return spec.missing and is_float(spec.dtype)


def as_words(cells: Array) -> Array:
    """An array of `str` objects. A missing value is "", and a whole number has no decimals."""
    words = np.fromiter(map(_word, cells.ravel().tolist()), dtype=object, count=cells.size)
    return words.reshape(cells.shape)


def _word(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def exact_numbers(numbers: Array, spec: TensorSpec) -> Array:
    """Give an array of Python numbers one type, which for an integer input rounds no integer."""
    if numbers.dtype != object:
        return numbers
    reals = numbers.astype(np.float64)
    if is_float(spec.dtype) or not (np.isfinite(reals) & (reals == np.floor(reals))).all():
        return reals
    integers = [int(number) for number in numbers.flat]
    least, most = min(integers, default=0), max(integers, default=0)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
            return np.array(integers, dtype).reshape(numbers.shape)
    # Something does not fit; rounding must not hide that from `convert`.
    return np.where(reals == -(2.0**63), np.nextafter(reals, -np.inf), reals)


def convert(samples: Array, spec: TensorSpec, place: str) -> Array:
    """Give [samples, ...] the input's type, refusing any value that the type cannot hold."""
    if is_text(spec.dtype) and is_text(samples.dtype):
        return as_words(samples)
    numeric = is_float(samples.dtype) or samples.dtype.kind == "b" or "int" in samples.dtype.name
    if is_text(spec.dtype) or not numeric:
        raise DataError(
            f"{place}: input {spec.name!r} holds {samples.dtype.name} values, "
            f"but the model takes {spec.dtype.name}.",
            "Save an array of that type.",
        )
    as_stored = samples.dtype == spec.dtype and samples.flags.c_contiguous
    result = samples if as_stored else np.empty(samples.shape, spec.dtype)
    step = max(1, _CHUNK_ELEMENTS // max(1, samples[0].size))
    for start in range(0, len(samples), step):
        chunk = samples[start : start + step]
        with np.errstate(all="ignore"):
            converted = chunk.astype(spec.dtype, copy=False)
            for bad, fault, remedy in _faults(chunk, converted, takes_missing(spec)):
                if bad.any():
                    sample, *index = (int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
                    raise DataError(
                        f"{place}: input {spec.name!r}, sample {start + sample}, has "
                        f"{chunk[sample, *index]} at {index}, which {fault}.",
                        remedy,
                    )
        if not as_stored:
            result[start : start + step] = converted
    return result


def _faults(stored: Array, converted: Array, missing: bool) -> Iterator[tuple[Array, str, str]]:
    dtype = converted.dtype
    too_large = f"does not fit {dtype.name}", "Check the data's scale."
    absent = np.isnan(stored) if missing else np.False_
    if is_float(stored.dtype):
        fault = "is infinite" if missing else "is NaN or infinite"
        yield ~np.isfinite(stored) & ~absent, fault, "Replace it with a finite number."
    if stored.dtype == dtype:
        return
    if is_float(dtype):
        yield ~np.isfinite(converted) & ~absent, *too_large
        return
    low, high = integer_limits(dtype)
    if is_float(stored.dtype):
        stored = stored.astype(np.float64)
        yield stored != np.floor(stored), "is no integer", f"The model takes {dtype.name} here."
    elif stored.dtype.kind not in "iu":
        stored = stored.astype(np.int64)
    yield (stored < low) | (stored >= high + 1), *too_large
