"""Proving and verifying, as requests to the Rust executable. Verifying needs no numpy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from jst.backends.base import Proved, SliceFiles, StoredProgram
from jst.backends.process import Process, packaged
from jst.backends.transparent.poseidon2 import PRIME
from jst.errors import ModelError, ProverError

if TYPE_CHECKING:
    from jst.tensors import Array

EXECUTABLE = packaged("jst-transparent")
LEAST_BITS = 100

Encoded = tuple[bytes, list[tuple[str, int]]]
"""Private values as int64, with the name and the length of each tensor."""


def require_prover() -> None:
    """Raise ProverError if the package was built without the executable."""
    if not EXECUTABLE.is_file():
        raise ProverError(
            "This installation has no transparent backend: it was built without Rust.",
            "Install Rust 1.95 or later (https://rustup.rs) and then jst again; `make demo` in a "
            "clone does both. Or choose --backend groth16, which needs a trusted setup.",
        )


class _Rust(Process):
    def __init__(self) -> None:
        require_prover()
        super().__init__(EXECUTABLE)

    def open_system(self, files: SliceFiles) -> float:
        """Map the next system into the process, and return its bits of security."""
        copy = files.copies.get(files.system)
        arguments = {"system": files.system, "copy": copy, "circuit": files.circuit}
        return float(self.prepare("load", [copy] if copy else [], **arguments)["security_bits"])


def security_bits(system: Path) -> float:
    """The soundness of proofs of a system file, as the verifier computes it."""
    with _Rust() as process:
        bits = process.open_system(SliceFiles("", system, system.parent))
    if bits < LEAST_BITS:
        raise ModelError(
            "This circuit is too large for one transparent proof.", "Give a smaller --max-memory."
        )
    return bits


class RustProver(_Rust):
    """A process that holds one slice's system. It solves the witness itself."""

    def load(self, files: SliceFiles) -> None:
        self.open_system(files)

    def encode(self, privates: "Mapping[str, Array]", stored: StoredProgram | None) -> Encoded:
        from jst.circuit import integers

        arrays = [integers.reduced(integers.array(each), PRIME) for each in privates.values()]
        content = b"".join(each.astype("<i8").tobytes() for each in arrays)
        return content, [(name, each.size) for name, each in zip(privates, arrays, strict=True)]

    def prove(self, witness: Encoded) -> Proved | None:
        content, privates = witness
        reply = self.ask("prove", content, number=0, privates=privates)
        if not reply["satisfied"]:
            return None
        return Proved(msgspec.convert(reply["proof"], bytes), reply["publics"], reply["seconds"])


class RustVerifier(_Rust):
    """A process that holds the systems of all slices, and checks one proof at a time."""

    def __init__(self, slices: Sequence[SliceFiles]) -> None:
        super().__init__()
        # A forger's hash call is a try at one slice only, so the errors do not add up.
        self.security_bits = int(min(map(self.open_system, slices)))

    def fault(self, number: int, proof: bytes, publics: Sequence[int]) -> str | None:
        if not all(0 <= element < PRIME for element in publics):
            return "a public value is no field element"
        reply = self.ask("verify", proof, number=number, publics=list(publics))
        return None if reply["valid"] is True else str(reply["reason"])
