"""Nested lists as arrays, with every integer exact."""

import numpy as np

from jst.data import numerals
from jst.data.tables.table import objects
from jst.data.values import exact_numbers, is_float, is_text, takes_missing
from jst.errors import DataError
from jst.tensors import Array, TensorSpec


def as_array(nested: object, place: str) -> Array:
    """Make an array of nested lists, which must be rectangular.

    The cells stay objects where one type for all would change some of them.
    """
    try:
        array = np.asarray(nested)
    except ValueError as error:
        raise DataError(
            f"{place} has lists of unequal lengths, or is nested too deeply.",
            "Give a flat list, or nested lists in the input's shape.",
        ) from error
    if isinstance(nested, list | tuple):
        rounded = is_float(array.dtype) and (np.abs(array.astype(float)) >= 2**53).any()
        if rounded or is_text(array.dtype):
            return np.array(nested, dtype=object)
    return array


def to_array(nested: object, spec: TensorSpec, place: str) -> Array:
    """The array for an input, where numbers may have been quoted or left out."""
    place = f"{place}: input {spec.name!r}"
    array = as_array(nested, place)
    if not is_text(array.dtype) or is_text(spec.dtype):
        return array
    cells = array.ravel().tolist()
    absent = (index for index, cell in enumerate(cells) if numerals.is_missing(cell))
    if not takes_missing(spec) and (index := next(absent, None)) is not None:
        shown = "null" if cells[index] is None else str(cells[index])
        raise DataError(
            f"{place}, value {index} has {shown!r}, and the model needs a number there.",
            "Write a number there, or remove the sample.",
        )
    values = numerals.parse_all(cells, lambda i: f"{place}, value {i}", point_is_usual=True)
    return exact_numbers(objects(values), spec).reshape(array.shape)
