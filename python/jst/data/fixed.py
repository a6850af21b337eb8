"""The values of inputs that `--fix-input` makes constant."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jst.data import values
from jst.data.batch import Batch, listed
from jst.data.tables.names import Header
from jst.data.tables.table import Table
from jst.errors import DataError, ModelError
from jst.tensors import Array, FixedInputs, TensorSpec

_TRUTHS = {"true": 1, "false": 0}


def fixed_values(given: Mapping[str, ArrayLike], specs: Sequence[TensorSpec]) -> FixedInputs:
    """Each given value in its input's type. Text may list numbers, with commas between them."""
    inputs = {spec.name: spec for spec in specs}
    for name in given.keys() - inputs.keys():
        raise ModelError(
            f"--fix-input names '{name}', which is not an input of the model.",
            f"Its inputs are {listed(list(inputs))}.",
        )
    if given and len(given) == len(inputs):
        raise ModelError("--fix-input leaves the model no input.", "Leave at least one free.")
    return {name: _typed(value, inputs[name]) for name, value in given.items()}


def fixed_beside(specs: Sequence[TensorSpec]) -> FixedInputs:
    """The fixed inputs of the model that has these others."""
    return specs[0].fixed if specs else {}


def without_fixed(stored: Batch | Table, fixed: FixedInputs) -> Batch | Table:
    """What a file holds but for the fixed inputs, which may only have their own values."""
    if isinstance(stored, Table):
        held = {i: name for name in fixed for i in Header(stored.header).find_input(name)}
        for index, name in held.items():
            refuse_other_value(stored.place, name, stored.columns[index], fixed)
        kept = [i for i in range(len(stored.columns)) if i not in held]
        header = [name for i, name in enumerate(stored.header) if i not in held]
        return replace(stored, header=header, columns=[stored.columns[i] for i in kept])
    if not isinstance(stored.arrays, Mapping):
        return stored
    for name in fixed.keys() & stored.arrays.keys():
        refuse_other_value(stored.place, name, stored.arrays[name], fixed)
    return replace(stored, arrays={k: x for k, x in stored.arrays.items() if k not in fixed})


def refuse_other_value(place: str, name: str, cells: ArrayLike, fixed: FixedInputs) -> None:
    """Raise unless every sample in `cells` holds the value that this input was fixed at."""
    wanted, found = fixed[name], np.ravel(np.asarray(cells, object)).tolist()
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
    cells = value.strip("[]").split(",") if isinstance(value, str) else np.ravel(value).tolist()
    try:
        numbers: Array = np.array([_number(cell) for cell in cells])
    except (TypeError, ValueError):
        raise DataError(
            f"--fix-input gives '{spec.name}' the value {value!r}, which is not a number.",
            "Give a number, true or false, or a list such as 1,0,2.",
        ) from None
    typed = values.convert(numbers, spec, "--fix-input")
    return tuple(typed.astype(float if values.is_float(spec.dtype) else np.int64).tolist())


def _number(cell: Any) -> int | float:
    if not isinstance(cell, str):
        return cell if isinstance(cell, int) else float(cell)
    text = cell.strip().lower()
    return int(text) if text.lstrip("+-").isdecimal() else float(_TRUTHS.get(text, text))


def _equals(cell: Any, wanted: float | str) -> bool:
    """Reals are compared as float32, since a file may hold more or fewer digits than the type."""
    if isinstance(wanted, str):
        return bool(cell == wanted)
    try:
        number = _number(cell)
    except (TypeError, ValueError):
        return False
    rounds = isinstance(wanted, float)
    return bool(np.float32(number) == np.float32(wanted) if rounds else number == wanted)
