"""Sends any program, and any advice, through the real prover."""

import base64
import tempfile
from pathlib import Path

from jst.backends.groth16.driver import Gnark
from jst.backends.groth16.flatten import flatten
from jst.backends.groth16.lower import lower
from jst.backends.groth16.poseidon import encode_elements
from jst.backends.groth16.system import encode_system, encode_witness
from jst.circuit.solve import public_values, solve


class RealProver:
    """Sets a program up once. Use it in a `with` block."""

    def __init__(self, program, *, setup=True):
        self._folder = tempfile.TemporaryDirectory()
        self.path = Path(self._folder.name) / "system.bin"
        self.keys = {"path": self._folder.name, "circuit": "test"}
        lowered = lower(program)
        self.program, self.system = lowered.program, flatten(lowered)
        self.path.write_bytes(b"".join(encode_system(self.system)))
        self.gnark = Gnark()
        if setup:
            self.gnark.ask("setup", system=self.path, keys=self.keys)
            self.gnark.ask("load", keys=self.keys)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.gnark.close()
        self._folder.cleanup()

    def count(self):
        """The number of constraints, as gnark itself counts them."""
        return self.gnark.ask("count", system=self.path)["constraints"]

    def prove(self, privates, forge=None):
        """The proof and its public values, or None if gnark finds a constraint broken.

        `forge` is as in `solve`. It also sees the backend's own advice, "digit/1" and "tally/1".
        Python checks nothing on the way.
        """
        values = solve(self.program, privates, forge)
        publics = public_values(self.program, values)
        reply = self.gnark.ask("prove", encode_witness(publics, values, self.system.supplied))
        return None if "unsatisfied" in reply else (base64.b64decode(reply["proof"]), publics)

    def verify(self, proof, publics):
        reply = self.gnark.ask("verify", encode_elements(publics), keys=self.keys, proof=proof)
        return reply["valid"]

    def accepts(self, privates, forge=None):
        """Whether these values lead to a proof that verifies."""
        proved = self.prove(privates, forge)
        return proved is not None and self.verify(*proved)
