"""Groth16 on BN254 through gnark, with lookups for ranges and challenges for large products.

`lower` extends a program, `flatten` turns that into the system that Go reads, and `driver` runs
Go. Those that need numpy load on first use.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jst.backends.base import Backend, Compilation, Costs, SliceFiles
from jst.backends.groth16 import driver
from jst.backends.groth16.driver import SECURITY_BITS, GnarkProver, GnarkSetup, GnarkVerifier
from jst.backends.groth16.poseidon import BN254
from jst.backends.groth16.solidity import Solidity

if TYPE_CHECKING:
    from jst.circuit.program import Program


class Groth16(Backend):
    """Small proofs that the EVM can verify, after a setup for each circuit."""

    name, id = "groth16", "gnark-groth16-bn254"
    merit = "tiny proofs that a contract can verify, at the price of a trusted setup"
    field = BN254
    most_proof_bytes = 384
    setup = GnarkSetup()
    ceremony = staticmethod(driver.ask)
    contract = Solidity()
    exports_r1cs = True
    web = ("verify.mjs",)

    def count(self, program: "Program") -> dict[str, int]:
        return count(program)

    def compile(self, program: "Program", system: Path) -> Compilation:
        from jst.backends.groth16.estimate import sizes_of
        from jst.backends.groth16.flatten import flatten
        from jst.backends.groth16.lower import lower
        from jst.backends.groth16.system import encode_system

        lowered = lower(program)
        flat = flatten(lowered)
        with system.open("wb") as stream:
            stream.writelines(encode_system(flat))
        estimate = self.costs().estimate(sizes_of(flat))
        return Compilation(lowered.program, flat.count(), estimate, SECURITY_BITS, flat.supplied)

    def prover(self, memory: int) -> GnarkProver:
        return GnarkProver(memory)

    def verifier(self, slices: Sequence[SliceFiles]) -> GnarkVerifier:
        return GnarkVerifier(slices)

    def costs(self) -> Costs:
        from jst.backends.groth16.estimate import GnarkCosts

        return GnarkCosts()

    def require_installed(self) -> None:
        driver.require_prover()

    def show_proof(self, proof: bytes) -> str:
        return f"0x{proof.hex()}"

    def parse_proof(self, text: str) -> bytes:
        if not re.fullmatch(f"0x[0-9a-f]{{{2 * self.most_proof_bytes}}}", text):
            raise ValueError(f"the proof is not {self.most_proof_bytes} bytes in hexadecimal")
        return bytes.fromhex(text[2:])


def count(program: "Program") -> dict[str, int]:
    """gnark's exact number of constraints for each layer, without running Go."""
    from jst.backends.groth16.flatten import flatten
    from jst.backends.groth16.lower import lower

    return flatten(lower(program)).count()
