"""Running the Go executable. Only the standard library is used, so that verifying stays quick."""

import struct
from collections.abc import Sequence
from typing import Any

from jst.backends.groth16.poseidon import PRIME
from jst.backends.process import Process, Reply, packaged
from jst.errors import ProverError

EXECUTABLE = packaged("jst-prover")

_LARGE_JOB = 1 << 29


class Gnark(Process):
    """The Go executable, running.

    Go lets garbage grow as large as its live data. For a large job, the `memory` that it is
    expected to need makes it collect in time to stay within that.
    """

    def __init__(self, memory: int = 0) -> None:
        require_prover()
        super().__init__(EXECUTABLE, {"GOMEMLIMIT": str(memory)} if memory > _LARGE_JOB else {})


def ask(command: str, values: bytes = b"", **arguments: Any) -> Reply:
    """One request to a process of its own."""
    with Gnark() as gnark:
        return gnark.ask(command, values, **arguments)


def require_prover() -> None:
    """Raise ProverError if the package was built without the executable."""
    if not EXECUTABLE.is_file():
        raise ProverError(
            f"This installation has no prover: {EXECUTABLE} is missing.",
            "Install jst again, without JST_WITHOUT_PROVER=1.",
        )


def encode_elements(elements: Sequence[int]) -> bytes:
    """Integers as an array of field elements."""
    body = b"".join((int(element) % PRIME).to_bytes(32, "little") for element in elements)
    return struct.pack("<II", len(elements), 32) + body
