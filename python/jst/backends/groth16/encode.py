"""The bytes that Go reads: a system, and the values of a witness."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from jst.backends.groth16.driver import encode_elements
from jst.backends.groth16.system import Kind, Step, System
from jst.circuit.program import Ref
from jst.circuit.solve import Values
from jst.tensors import Array

VERSION = 1
_MAGIC = b"jst-r1cs"


def encode_system(system: System) -> Iterator[bytes]:
    """The system's file, piece by piece. Equal systems give equal bytes on any machine."""
    yield _MAGIC + struct.pack("<II", VERSION, len(system.steps))
    for step in system.steps:
        yield struct.pack("<II", step.kind, step.size)
        if step.kind == Kind.LINEAR:
            yield from _linear(step)
        else:
            yield from (_numbers(np.broadcast_to(cells, step.shape)) for cells in step.operands)


def encode_witness(publics: Sequence[int], values: Values, supplied: Sequence[Ref]) -> bytes:
    """The public values, then the tensors that the prover supplies."""
    return b"".join([encode_elements(publics), *(_values(values[ref]) for ref in supplied)])


def _linear(step: Step) -> Iterator[bytes]:
    (cells,) = step.operands
    yield struct.pack("<II", cells.shape[-1], cells.size)
    yield _numbers(cells)
    yield _values(step.weights)
    yield _numbers(step.rows(cells))
    yield _numbers(step.rows(step.weights))


def _numbers(array: Array) -> bytes:
    return array.astype("<u4").tobytes()


def _values(array: Array) -> bytes:
    if array.dtype == object:
        return encode_elements(array.ravel().tolist())
    return struct.pack("<II", array.size, 8) + array.astype("<i8").tobytes()
