"""What makes a program well formed. Checked on loading, since a file can hold anything."""

import math

import numpy as np

from jst.circuit import integers
from jst.circuit import program as p
from jst.circuit.field import Field
from jst.circuit.hints import HINTS
from jst.tensors import Shape

_MOST_ELEMENTS = 2**31


def validate(program: p.Program) -> None:
    """Raise ValueError unless each instruction reads earlier tensors, of shapes that fit."""
    shapes: dict[p.Ref, Shape] = {}
    for ref, (instruction, layer) in enumerate(
        zip(program.instructions, program.layers, strict=True)
    ):
        known = isinstance(instruction, p.Instruction) and isinstance(layer, str)
        if not known or not all(operand in shapes for operand in p.reads(instruction)):
            raise ValueError(f"instruction {ref} is unknown, or reads what is not defined")
        if isinstance(instruction, p.Definition):
            shapes[ref] = instruction.shape
            if (
                min(instruction.shape, default=0) < 0
                or math.prod(instruction.shape) > _MOST_ELEMENTS
            ):
                raise ValueError(f"instruction {ref} has an impossible shape")
        if not _fits(instruction, shapes, program.field):
            raise ValueError(f"the parts of instruction {ref} do not fit together")


def _fits(instruction: p.Instruction, shapes: dict[p.Ref, Shape], field: Field) -> bool:
    match instruction:
        case p.Private(_, name):
            return isinstance(name, str)
        case p.Advice(_, hint, _, data):
            known = hint in HINTS or hint == field.sponge.hint
            return known and all(isinstance(array, np.ndarray) for array in data)
        case p.Public(shape, _, x):
            return shape == shapes[x]
        case p.Constant(shape, values):
            return np.broadcast_shapes(shape, values.shape) == shape
        case p.Select(shape, sources, indices):
            count = sum(math.prod(shapes[source]) for source in sources)
            return indices.shape == shape and bool(np.all((indices >= 0) & (indices < count)))
        case p.Combine(shape, terms, coefficients, offset):
            parts = [shapes[term] for term in terms] + [c.shape for c in (*coefficients, offset)]
            paired = len(terms) == len(coefficients)
            return paired and all(np.broadcast_shapes(shape, part) == shape for part in parts)
        case p.Product(shape, form, a, b):
            return _result(form, shapes[a], shapes[b]) == shape
        case p.AssertBilinear(form, a, b, c):
            result = _result(form, shapes[a], shapes[b])
            return result is not None and np.broadcast_shapes(result, shapes[c]) == result
        case p.AssertZero():
            return True
        case p.AssertRange(_, low, high):
            return -field.prime < 2 * low <= 2 * high < field.prime
        case p.AssertTable(x, table):
            columns = table.ndim == 2 and table.size > 0 and shapes[x][-1:] == table.shape[1:]
            return columns and len(set(table[:, 0].tolist())) == len(table)


def _result(form: p.BilinearForm, a: Shape, b: Shape) -> Shape | None:
    if isinstance(form, p.Contraction):
        fits = min(len(a), len(b)) >= 2 and a[-1] == b[-2]
    elif isinstance(form, p.Convolution):
        return form.window.output_of_conv(a, b, form.group)
    else:
        fits = isinstance(form, p.Elementwise)
    return integers.bilinear_shape(form, a, b) if fits else None
