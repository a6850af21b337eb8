"""What setup and proving will cost, from the sizes that gnark's work follows."""

import os
from dataclasses import dataclass

import numpy as np

from jst.backends.groth16.system import Kind, System
from jst.tensors import Reals

Sizes = Reals
"""On the last axis: constraints, wires, quotients and terms."""


@dataclass(frozen=True)
class Estimate:
    """Seconds on this machine's cores, and bytes. Each is meant to be right within 2×."""

    setup_seconds: float
    prove_seconds: float
    setup_memory: int
    prove_memory: int
    key_bytes: int

    @property
    def memory(self) -> int:
        """What setup or a proof needs at most."""
        return max(self.setup_memory, self.prove_memory)

    def then(self, other: "Estimate") -> "Estimate":
        """The costs of two systems, one after the other."""
        return Estimate(
            self.setup_seconds + other.setup_seconds,
            self.prove_seconds + other.prove_seconds,
            max(self.setup_memory, other.setup_memory),
            max(self.prove_memory, other.prove_memory),
            self.key_bytes + other.key_bytes,
        )


# One row for each field above. The columns are what it costs to have a circuit at all, and then
# each point of the FFT domain, each wire, each quotient (a value as wide as the field) and each
# term. Times are core-seconds on a current x86-64 server.
_COSTS = np.array(
    [
        [0.3, 45e-6, 200e-6, 0, 0.2e-6],
        [0.6, 12e-6, 2e-6, 14e-6, 0.03e-6],
        [60e6, 300, 760, 0, 20],
        [120e6, 450, 450, 0, 18],
        [2e3, 64, 240, 0, 5],
    ]
)


def sizes_of(system: System) -> Sizes:
    """The sizes of `system`."""
    sizes = np.bincount(
        [step.kind for step in system.steps], [step.size for step in system.steps], len(Kind)
    )
    wires = sizes[[Kind.SECRET, Kind.PRODUCT, Kind.QUOTIENT, Kind.PIN]].sum()
    return np.array([sum(system.count().values()), wires, sizes[Kind.QUOTIENT], system.terms])


def estimate(system: System) -> Estimate:
    """The costs of `system`."""
    setup, prove, *space = _predict(sizes_of(system))
    speed = _cores() ** 0.85
    return Estimate(float(setup / speed), float(prove / speed), *map(int, space))


def effort(sizes: Sizes) -> Reals:
    """The core-seconds of setup and a proof, which do not depend on this machine."""
    return np.asarray(_predict(sizes)[..., :2].sum(-1))


def memory(sizes: Sizes) -> Reals:
    """The bytes that setup or a proof needs at most."""
    return np.asarray(_predict(sizes)[..., 2:4].max(-1))


def _predict(sizes: Sizes) -> Reals:
    domain = np.ldexp(1.0, np.frexp(np.maximum(sizes[..., :1] - 1, 0))[1])
    columns = np.concatenate([np.ones_like(domain), domain, sizes[..., 1:]], -1)
    return np.asarray(columns @ _COSTS.T)


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
