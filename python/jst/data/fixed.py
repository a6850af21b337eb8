"""The values of inputs that `--fix-input` makes constant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jst.data import cells, values
from jst.data.reading import TableFile, listed
from jst.data.shapes import Batch
from jst.data.tables import Header, Table
from jst.errors import DataError, ModelError
from jst.tensors import FixedInputs, Specs, TensorSpec


def fixed_values(given: Mapping[str, ArrayLike], specs: Specs) -> FixedInputs:
    """Each given value in its input's type. Text may list numbers, with commas between them."""
    inputs = {spec.name: spec for spec in specs}
    for name in given.keys() - inputs.keys():
        message = f"--fix-input names '{name}', which is not an input of the model."
        raise ModelError(message, f"Its inputs are {listed(list(inputs))}.")
    if given and len(given) == len(inputs):
        raise ModelError("--fix-input leaves the model no input.", "Leave at least one free.")
    return {name: _typed(value, inputs[name]) for name, value in given.items()}


def without_fixed(stored: Batch | Table, fixed: FixedInputs) -> Batch | Table:
    """What a file holds but for the fixed inputs, which may only have their own values."""
    if isinstance(stored, Table):
        held = {i: name for name in fixed for i in Header(stored.header).find(name, is_input=True)}
        for index, name in held.items():
            _refuse_other_value(stored.place, name, stored.columns[index], fixed)
        kept = [i for i in range(len(stored.columns)) if i not in held]
        header = [name for i, name in enumerate(stored.header) if i not in held]
        return replace(stored, header=header, columns=[stored.columns[i] for i in kept])
    if not isinstance(stored.arrays, Mapping):
        return stored
    for name in fixed.keys() & stored.arrays.keys():
        _refuse_other_value(stored.place, name, stored.arrays[name], fixed)
    return replace(stored, arrays={k: x for k, x in stored.arrays.items() if k not in fixed})


def _refuse_other_value(place: str, name: str, given: ArrayLike, fixed: FixedInputs) -> None:
    """Raise unless every sample in `given` holds the value that this input was fixed at."""
    wanted, found = fixed[name], np.ravel(np.asarray(given, object)).tolist()
    if found and not wanted:
        raise DataError(
            f"{place} gives values to the input '{name}', which was empty when quantizing.",
            "Leave it empty or out, or quantize again with samples of this shape.",
        )
    for index, cell in enumerate(found):
        if not _equals(cell, wanted[index % len(wanted)]) or len(found) % len(wanted):
            raise DataError(
                f"{place} gives the input '{name}' the value {cell!r}, but the model was "
                f"quantized with --fix-input {name}={','.join(map(str, wanted))}.",
                "Give that value or leave the input out, or quantize again for the other value.",
            )


def _typed(value: ArrayLike, spec: TensorSpec) -> tuple[Any, ...]:
    if values.is_text(spec.dtype):
        return tuple(map(str, np.ravel(value).tolist()))
    given = value.strip("[]").split(",") if isinstance(value, str) else np.ravel(value).tolist()
    if not all(map(cells.is_number, given)):
        message = f"--fix-input gives '{spec.name}' the value {value!r}, which is not a number."
        raise DataError(message, "Give a number, true or false, or a list such as 1,0,2.")
    numbers = cells.for_input(cells.objects(given), spec, "--fix-input", TableFile(""))
    typed = values.convert(numbers, spec, "--fix-input")
    return tuple(typed.astype(float if values.is_float(spec.dtype) else np.int64).tolist())


def _equals(cell: Any, wanted: float | str) -> bool:
    """Reals are compared as float32, since a file may hold more or fewer digits than the type."""
    if isinstance(wanted, str):
        return bool(cell == wanted)
    kind = np.float32 if isinstance(wanted, float) else lambda number: number
    numbers = (cells.parse(cell, decimal) for decimal in ".,")
    return any(number is not None and kind(number) == kind(wanted) for number in numbers)
