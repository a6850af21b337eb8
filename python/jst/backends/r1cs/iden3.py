"""iden3's binary files: `.r1cs` for a circuit and `.wtns` for its witness."""

import struct
from collections.abc import Iterable, Mapping
from typing import BinaryIO

import numpy as np

from jst.backends.groth16.poseidon import PRIME
from jst.backends.r1cs.lowering import lower
from jst.backends.r1cs.system import Constraints, System, runs
from jst.circuit import integers
from jst.circuit.program import Private, Program, Public
from jst.circuit.solve import Forge, solve
from jst.errors import JstError
from jst.files import StrPath, atomic_path
from jst.tensors import Array

_ELEMENT_BYTES = 32
_PRIME = PRIME.to_bytes(_ELEMENT_BYTES, "little")
_FIELD_HEADER = struct.pack("<I", _ELEMENT_BYTES) + _PRIME
_TERM_WORDS = 1 + _ELEMENT_BYTES // 4


def write_r1cs(program: Program, path: StrPath) -> None:
    """Write the circuit. Its public signals are the program's public values, in order."""
    system = System(lower(program))
    wires, constraints = system.wire_count, sum(system.counts().values())
    if max(wires, constraints) >= 2**32:
        raise JstError(f"{constraints} constraints do not fit an .r1cs file.", "Cut the model.")
    signals = system.wires_of(Public), 0, system.wires_of(Private)
    header = _FIELD_HEADER + struct.pack("<IIIIQI", wires, *signals, wires, constraints)
    labels = np.arange(wires, dtype="<u8").tobytes()
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        _write(file, b"r1cs", 1, [[header], map(_encode, system.constraints()), [labels]])


def write_wtns(
    program: Program, privates: Mapping[str, Array], path: StrPath, forge: Forge | None = None
) -> None:
    """Write the witness that fits `write_r1cs`, unchecked and readable by its owner only."""
    system = System(lower(program))
    values = solve(system.program, privates, forge)
    tensors = [np.array(1), *(values[ref] for ref in system.owners)]
    header = _FIELD_HEADER + struct.pack("<I", system.wire_count)
    with atomic_path(path, private=True) as temporary, temporary.open("wb") as file:
        _write(file, b"wtns", 2, [[header], (_words(tensor).tobytes() for tensor in tensors)])


def _write(file: BinaryIO, magic: bytes, version: int, sections: list[Iterable[bytes]]) -> None:
    file.write(struct.pack("<4sII", magic, version, len(sections)))
    for kind, chunks in enumerate(sections, start=1):
        start = file.tell()
        file.write(struct.pack("<IQ", kind, 0))
        length = sum(map(file.write, chunks))
        file.seek(start)
        file.write(struct.pack("<IQ", kind, length))
        file.seek(length, 1)


def _encode(sides: Constraints) -> bytes:
    """For each constraint A, B and C, each as a count and that many (wire, coefficient)."""
    lengths = 1 + _TERM_WORDS * np.stack([side.counts for side in sides], 1)
    starts = np.cumsum(lengths).reshape(lengths.shape) - lengths
    words = np.empty(lengths.sum(), "<u4")
    for side, start in zip(sides, starts.T, strict=True):
        words[start] = side.counts
        terms = runs(start + 1, side.counts, _TERM_WORDS)
        for offset, column in enumerate([side.wires, *_words(side.coefficients).T]):
            words[terms + offset] = column
    return words.tobytes()


def _words(values: Array) -> Array:
    """The residues of `values`, each as a row of little-endian 32-bit words."""
    flat = values.ravel()
    if flat.dtype == object:
        raw = (
            value.to_bytes(_ELEMENT_BYTES, "little")
            for value in integers.residues(flat, PRIME).tolist()
        )
        return np.frombuffer(b"".join(raw), "<u4").reshape(-1, _TERM_WORDS - 1)
    prime = np.frombuffer(_PRIME, "<u8")
    limbs = np.where(flat[:, None] < 0, prime, 0).astype("<u8", copy=False)
    limbs[:, 0] += flat.astype(np.uint64)
    limbs[:, 1] -= flat < -int(prime[0])
    return limbs.view("<u4")
