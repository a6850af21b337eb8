"""From a lowered program to the flat system: each instruction becomes a few steps."""

import numpy as np

from jst.backends.groth16.arguments import (
    Challenges,
    Fixed,
    Lookups,
    assert_bilinear,
    cheaper_strategy,
)
from jst.backends.groth16.lower import Lowered
from jst.backends.groth16.system import ONE, Cells, Kind, System, pin_long_sums, stack
from jst.backends.terms import align
from jst.circuit import program as p
from jst.tensors import Array


def flatten(lowered: Lowered) -> System:
    """The system that holds exactly when the program does, but for a negligible chance."""
    flattener = _Flattener(lowered)
    program, system = lowered.program, flattener.system
    for ref in _needed(lowered):
        system.layer = program.layers[ref]
        flattener.add(ref, program.instructions[ref])
    for table in lowered.tables:
        flattener.lookups[table.lookups[0]].close(flattener.cells[table.multiplicities])
    pin_long_sums(system)
    return system


def _needed(lowered: Lowered) -> list[p.Ref]:
    """The instructions that constraints rest on. Some others only serve to compute advice."""
    instructions = lowered.program.instructions
    needed = {table.multiplicities for table in lowered.tables}
    for ref, instruction in reversed(list(enumerate(instructions))):
        if (
            isinstance(instruction, p.Public | p.Assertion)
            and type(instruction) is not p.AssertRange
        ):
            needed.add(ref)
        if ref in needed and not isinstance(instruction, p.Advice):
            needed.update(p.reads(instruction))
    return sorted(needed)


class _Flattener:
    def __init__(self, lowered: Lowered) -> None:
        self.system = System()
        self.cells: dict[p.Ref, Cells] = {}
        self.lookups: dict[p.Ref, Lookups] = {}
        self._constants: dict[p.Ref, Array] = {}
        self._challenges = Challenges(self.system)
        for table in lowered.tables:
            shared = Lookups(self.system, self._challenges, table.rows)
            self.lookups |= dict.fromkeys(table.lookups, shared)

    def add(self, ref: p.Ref, instruction: p.Instruction) -> None:
        system = self.system
        match instruction:
            case p.Constant(shape, values):
                self._constants[ref] = np.broadcast_to(values, shape)
            case p.AssertZero(x):
                system.assert_zero(self._read(x))
            case p.AssertTable(x):
                self.lookups[ref].add(self._read(x))
            case p.AssertBilinear(form, a, b, c):
                result = self._read(c)
                if (linear := self._linear(form, a, b)) is not None:
                    system.assert_zero(system.subtract(linear.reshape(result.shape), result))
                else:
                    self._assert(form, a, b, result)
            case _:
                assert isinstance(instruction, p.Definition)
                self.cells[ref] = np.broadcast_to(self._define(ref, instruction), instruction.shape)

    def _define(self, ref: p.Ref, instruction: p.Definition) -> Cells:
        system = self.system
        match instruction:
            case p.Public(shape, _, x):
                system.elementwise(Kind.PUBLIC, np.broadcast_to(self._read(x), shape))
                return self._read(x)
            case p.Select(_, sources, route):
                return route.evaluate(*map(self._read, sources))
            case p.Combine(_, terms, coefficients, offset):
                cells, weights = [self._read(term) for term in terms], list(coefficients)
                if offset.any() or not terms:
                    cells, weights = [*cells, ONE], [*weights, offset]
                return system.dot(stack(*cells), stack(*weights))
            case p.Product(shape, form, a, b):
                if (linear := self._linear(form, a, b)) is not None:
                    return linear.reshape(shape)
                if isinstance(form, p.Elementwise):
                    return system.multiply(self._read(a), self._read(b))
        system.supplied.append(ref)
        secret = system.secret(instruction.shape)
        if isinstance(instruction, p.Product):
            self._assert(instruction.form, instruction.a, instruction.b, secret)
        return secret

    def _linear(self, form: p.BilinearForm, a: p.Ref, b: p.Ref) -> Cells | None:
        """form(a, b), if one of them is constant and a challenge would not be cheaper."""
        fixed, left, right = self._operands(a, b)
        if fixed is None:
            return None
        if (
            not isinstance(form, p.Elementwise)
            and cheaper_strategy(form, left.shape, right.shape, fixed).challenge
        ):
            return None
        left, right = align(form, left, right)
        return self.system.dot(left, right) if fixed == "b" else self.system.dot(right, left)

    def _assert(self, form: p.BilinearForm, a: p.Ref, b: p.Ref, c: Cells) -> None:
        fixed, left, right = self._operands(a, b)
        assert_bilinear(self.system, self._challenges, form, left, right, c, fixed)

    def _operands(self, a: p.Ref, b: p.Ref) -> tuple[Fixed, Array, Array]:
        """Which operand is given by its values, and both. The other is given by its cells."""
        if b in self._constants:
            return "b", self._read(a), self._constants[b]
        if a in self._constants:
            return "a", self._constants[a], self._read(b)
        return None, self._read(a), self._read(b)

    def _read(self, ref: p.Ref) -> Cells:
        """The cells of a tensor. A constant that only serves as weights never gets any."""
        if ref not in self.cells:
            self.cells[ref] = self.system.dot(ONE[None], self._constants[ref][..., None])
        return self.cells[ref]
