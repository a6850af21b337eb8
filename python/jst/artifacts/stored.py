"""A slice's stored program, from which its whole witness follows."""

from collections.abc import Mapping

from jst.artifacts.folder import PROGRAM_FILE, Folder
from jst.backends.groth16.encode import encode_witness
from jst.circuit.check import check
from jst.circuit.program import AssertZero, Program, reads
from jst.circuit.solve import public_values, solve
from jst.circuit.store import load_program
from jst.tensors import Array


class StoredSlice:
    """The `program` as the gadgets wrote it, and `lowered`, with what the backend added."""

    def __init__(self, folder: Folder, number: int) -> None:
        self.contents = folder.contents(number)
        self.lowered = load_program(folder.checked(PROGRAM_FILE, number))
        cut = slice(self.contents.statements)
        self.program = Program(self.lowered.instructions[cut], self.lowered.layers[cut])

    def check(self, privates: Mapping[str, Array]) -> list[int]:
        """The public values. Raises UnsatisfiedError unless every constraint holds."""
        values = solve(self.program, privates)
        check(self.program, values)
        return public_values(self.program, values)

    def encode(self, privates: Mapping[str, Array]) -> tuple[bytes, list[int]]:
        """The witness as Go takes it, unchecked, and the public values."""
        values = solve(self.lowered, privates)
        publics = public_values(self.lowered, values)
        return encode_witness(publics, values, self.contents.supplied), publics

    def sent(self, privates: Mapping[str, Array]) -> dict[str, Array]:
        """The values that later slices take. Nothing else is computed, such as their digests."""
        needed, instructions = set(self.contents.sends.values()), list(self.program.instructions)
        for ref, instruction in reversed(list(enumerate(instructions))):
            if ref in needed:
                needed.update(reads(instruction))
            else:
                instructions[ref] = AssertZero(ref)  # which `solve` passes over
        values = solve(Program(tuple(instructions), self.program.layers), privates)
        return {name: values[ref] for name, ref in self.contents.sends.items()}
