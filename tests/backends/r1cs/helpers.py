"""A reader and checker of iden3's files in plain integers, and snarkjs."""

import struct

from jst.backends.r1cs import write_r1cs, write_wtns
from tests.circuit.helpers import node


def sections(path):
    data, found, at = path.read_bytes(), {}, 12
    while at < len(data):
        kind, length = struct.unpack_from("<IQ", data, at)
        found[kind], at = data[at + 12 : at + 12 + length], at + 12 + length
    return found


def read_wtns(path):
    data = sections(path)[2]
    return [int.from_bytes(data[i : i + 32], "little") for i in range(0, len(data), 32)]


def judge(r1cs, wtns):
    """Whether each constraint holds, and the public signals."""
    parts, witness = sections(r1cs), read_wtns(wtns)
    prime = int.from_bytes(parts[1][4:36], "little")
    wires, outputs, inputs, _, _, count = struct.unpack_from("<IIIIQI", parts[1], 36)
    assert wires == len(witness) and witness[0] == 1 and max(witness) < prime
    data, at, sums = parts[2], 0, []
    while at < len(data):
        end = at + 4 + 36 * struct.unpack_from("<I", data, at)[0]
        terms = struct.iter_unpack("<I32s", data[at + 4 : end])
        sums.append(sum(witness[wire] * int.from_bytes(c, "little") for wire, c in terms))
        at = end
    assert len(sums) == 3 * count
    triples = zip(sums[::3], sums[1::3], sums[2::3], strict=True)
    return [(a * b - c) % prime == 0 for a, b, c in triples], witness[1 : 1 + outputs + inputs]


def export(folder, program, privates, forge=None):
    paths = folder / "circuit.r1cs", folder / "witness.wtns"
    write_r1cs(program, paths[0])
    write_wtns(program, privates, paths[1], forge)
    return paths


def snarkjs(*arguments):
    return node("node_modules/snarkjs/build/cli.cjs", *arguments)
