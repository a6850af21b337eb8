"""What setup and proving will cost, from the sizes that gnark's work follows."""

import os
from dataclasses import dataclass

import numpy as np

from jst.backends.gnark.system import Kind, System


@dataclass(frozen=True)
class Estimate:
    """Seconds on this machine's cores, and bytes. Each is meant to be right within 2×."""

    setup_seconds: float
    prove_seconds: float
    setup_memory: int
    prove_memory: int
    key_bytes: int


# One row for each field above. The columns are what it costs to have a circuit at all, and then
# each point of the FFT domain, each wire, each quotient (a value as wide as the field) and each
# term. Times are core-seconds on a 2024 x86-64 server.
_COSTS = np.array(
    [
        [0.1, 30e-6, 150e-6, 0, 0.2e-6],
        [0.6, 12e-6, 2e-6, 14e-6, 0.03e-6],
        [60e6, 300, 900, 0, 30],
        [120e6, 500, 500, 0, 20],
        [2e3, 64, 240, 0, 5],
    ]
)


def estimate(system: System) -> Estimate:
    """The costs of `system`."""
    sizes = np.bincount(
        [step.kind for step in system.steps], [step.size for step in system.steps], len(Kind)
    )
    domain = 1 << (sum(system.count().values()) - 1).bit_length()
    wires = sizes[[Kind.SECRET, Kind.PRODUCT, Kind.QUOTIENT, Kind.PIN]].sum()
    setup, prove, *space = _COSTS @ [1, domain, wires, sizes[Kind.QUOTIENT], system.terms]
    speed = _cores() ** 0.85
    return Estimate(float(setup / speed), float(prove / speed), *map(int, space))


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
