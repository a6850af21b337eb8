"""The smallest backend. Its proof is the witness, in the clear."""

import json

from jst.backends.base import Backend, Compilation, Estimate, Proved
from jst.circuit import integers
from jst.circuit.check import violations
from jst.circuit.field import Field, Sponge
from jst.circuit.program import Assertion
from jst.circuit.solve import public_values, solve
from jst.circuit.store import load_program, save_program

PRIME = 2**127 - 1


class Squares(Sponge):
    """Not a hash to rely on."""

    rate, size, hint = 2, 1, "squares/1"

    def start(self, length):
        return [length]

    def step(self, capacity, block):
        return [((capacity[0] + block[0]) ** 2 + block[1]) % PRIME] * 2

    def constrain(self, capacities, blocks):
        mixed = capacities + blocks[:, :1]
        return (mixed * mixed + blocks[:, 1:])[:, [0, 0]]


FIELD = Field(PRIME, Squares())


def run(program, proof):
    """The public values of the witness in `proof`, or None if it breaks a constraint."""
    values = solve(program, {name: integers.array(x) for name, x in json.loads(proof).items()})
    return None if list(violations(program, values)) else public_values(program, values)


class ToyProver:
    def load(self, files):
        self.program = load_program(files.system, FIELD)

    def encode(self, privates, stored):
        return json.dumps({name: x.tolist() for name, x in privates.items()}).encode()

    def prove(self, witness):
        publics = run(self.program, witness)
        return None if publics is None else Proved(witness, publics, 0.0)

    def close(self):
        self.program = None


class ToyVerifier:
    security_bits = 1

    def __init__(self, slices):
        self.programs = [load_program(files.system, FIELD) for files in slices]

    def fault(self, number, proof, publics):
        return None if run(self.programs[number], proof) == publics else "it runs otherwise"

    def close(self):
        self.programs = []


class Toy(Backend):
    name, id, field, unit, most_proof_bytes = "toy", "toy-1", FIELD, "assertions", 1 << 16
    merit = "a short example"

    def count(self, program):
        asserts = zip(program.layers, program.instructions, strict=True)
        layers = [layer for layer, each in asserts if isinstance(each, Assertion)]
        return {layer: layers.count(layer) for layer in layers}

    def compile(self, program, system):
        save_program(program, system)
        return Compilation(program, self.count(program), Estimate(0, 0.1, 0, 10**6, 0), 1)

    def prover(self, memory):
        return ToyProver()

    def verifier(self, slices):
        return ToyVerifier(slices)
