"""A slice's stored program, from which its whole witness follows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from jst.artifacts.folder import PROGRAM_FILE, Folder, slice_path
from jst.backends.base import Proved
from jst.circuit.check import check
from jst.circuit.program import AssertZero, Program, reads
from jst.circuit.solve import public_values, solve
from jst.circuit.store import from_bytes, load_program
from jst.tensors import Array


class StoredSlice:
    """Reads the program on first use."""

    def __init__(self, folder: Folder, number: int) -> None:
        self._folder, self._number = folder, number
        self.contents = folder.contents(number)
        self.supplied = self.contents.supplied

    @cached_property
    def lowered(self) -> Program:
        """The program with what the backend added."""
        folder, field = self._folder, self._folder.manifest.backend.field
        if copy := folder.copies.get(slice_path(folder.path, self._number) / PROGRAM_FILE):
            return from_bytes(copy.read(), field)
        return load_program(folder.checked(PROGRAM_FILE, self._number), field)

    @cached_property
    def program(self) -> Program:
        """The program as the gadgets wrote it."""
        lowered, cut = self.lowered, slice(self.contents.statements)
        return Program(lowered.instructions[cut], lowered.layers[cut], lowered.field)

    def check(self, privates: Mapping[str, Array]) -> Proved:
        """The public values and what is sent. Raises UnsatisfiedError at a broken constraint."""
        values = solve(self.program, privates)
        check(self.program, values)
        sent = [values[ref] for ref in self.contents.sends.values()]
        return Proved(b"", public_values(self.program, values), 0.0, sent)

    def sent(self, privates: Mapping[str, Array]) -> list[Array]:
        """The values that later slices take. Nothing else is computed, such as their digests."""
        needed, instructions = set(self.contents.sends.values()), list(self.program.instructions)
        for ref, instruction in reversed(list(enumerate(instructions))):
            if ref in needed:
                needed.update(reads(instruction))
            else:
                instructions[ref] = AssertZero(ref)  # which `solve` passes over
        values = solve(replace(self.program, instructions=tuple(instructions)), privates)
        return [values[ref] for ref in self.contents.sends.values()]
