"""The checker: whether a witness satisfies a program, in the field and with no prover."""

from collections.abc import Iterator

import numpy as np

from jst.circuit import hints, integers
from jst.circuit import program as p
from jst.circuit.program import Program, Ref
from jst.circuit.solve import Values
from jst.errors import JstError
from jst.tensors import Array


class UnsatisfiedError(JstError):
    """A witness breaks a constraint."""


def check(program: Program, values: Values) -> None:
    """Raise UnsatisfiedError, naming the layer, unless every assertion holds."""
    for ref in violations(program, values):
        raise UnsatisfiedError(
            f"The witness breaks a constraint of '{program.layers[ref]}' "
            f"({type(program.instructions[ref]).__name__}, instruction {ref}).",
            "Make the witness again with this circuit, from an input within its checked ranges.",
        )


def violations(program: Program, values: Values) -> Iterator[Ref]:
    """The positions of the assertions that fail."""
    for ref, instruction in enumerate(program.instructions):
        if isinstance(instruction, p.Assertion) and not np.all(
            _holds(instruction, values, program.field.prime)
        ):
            yield ref


def _holds(instruction: p.Assertion, values: Values, prime: int) -> Array:
    match instruction:
        case p.AssertBilinear(form, a, b, c):
            product = integers.bilinear(form, values[a], values[b])
            return np.asarray(integers.reduced(product, prime) == values[c])
        case p.AssertZero(x):
            return np.asarray(values[x] == 0)
        case p.AssertRange(x, low, high):
            return np.asarray((values[x] >= low) & (values[x] <= high))
        case p.AssertTable(x, table):
            rows = integers.array(table)
            return np.asarray(hints.row(values[x][..., 0], rows[:, 0], rows) == values[x])
