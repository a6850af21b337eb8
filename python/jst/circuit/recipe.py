"""Whether two programs find the same witness, though they may move and add values differently."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jst.circuit import integers
from jst.circuit.program import Advice, Elementwise, Private, Product, Program, Public, Ref, reads
from jst.circuit.solve import Values, solve
from jst.tensors import Array

_RANDOM_BITS = 48

Recipe = tuple[Program, Sequence[Ref]]
"""A program, and the tensors of it that make the witness."""


def same_witness(first: Recipe, second: Recipe) -> bool:
    """Whether both give the same witness and statement for all private values.

    They must have the same private values, advice and products, in order. All else is linear in
    those. So each of them is given random values, alike in both, and what each reads is compared:
    linear maps that differ agree there once in 2^48 times.
    """
    seed = secrets.randbits(128)
    return _trace(*first, seed) == _trace(*second, seed)


def _trace(program: Program, supplied: Sequence[Ref], seed: int) -> list[object]:
    values = _random_values(program, seed)
    trace: list[object] = []
    for ref, instruction in enumerate(program.instructions):
        operands = [values[operand] for operand in reads(instruction)]
        match instruction:
            case Private(shape, name):
                trace.append((shape, name))
            case Advice(_, hint, _, data):
                trace.append((hint, _contents([*operands, *data])))
            case Product(shape, Elementwise()):
                trace.append(_contents([np.broadcast_to(x, shape) for x in operands]))
            case Product(_, form):
                trace.append((form, _contents(operands)))
            case Public():
                trace.append(_contents([values[ref].ravel()]))
    return [*trace, *(ref in values and _contents([values[ref].ravel()]) for ref in supplied)]


def _random_values(program: Program, seed: int) -> Values:
    generator = np.random.default_rng(seed)
    instructions, privates = list(program.instructions), {}
    for ref, instruction in enumerate(instructions):
        if isinstance(instruction, Private | Advice | Product):
            instructions[ref] = Private(instruction.shape, str(ref))
            privates[str(ref)] = generator.integers(1 << _RANDOM_BITS, size=instruction.shape)
    return solve(replace(program, instructions=tuple(instructions)), privates)


def _contents(arrays: Sequence[Array]) -> list[object]:
    return [integers.content(integers.array(np.squeeze(array))) for array in arrays]
