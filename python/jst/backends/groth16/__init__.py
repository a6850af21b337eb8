"""Groth16 on BN254 through gnark, with lookups for ranges and challenges for large products.

`lower` extends a program, `flatten` turns that into the system that Go reads, and `driver` runs
Go. This package imports nothing itself, because verifying must start quickly.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jst.circuit.program import Program


def count(program: "Program") -> dict[str, int]:
    """gnark's exact number of constraints for each layer, without running Go."""
    from jst.backends.groth16.flatten import flatten
    from jst.backends.groth16.lower import lower

    return flatten(lower(program)).count()
