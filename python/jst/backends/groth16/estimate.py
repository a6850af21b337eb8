"""What setup and proving will cost, from the sizes that gnark's work follows."""

import numpy as np

from jst.backends.base import Estimate
from jst.backends.costs import Sizes
from jst.backends.groth16.system import Kind, System
from jst.backends.process import speedup
from jst.tensors import Reals

# One row for each field of an Estimate. The columns are what it costs to have a circuit at all,
# and then each point of the FFT domain, each wire, each quotient (a value as wide as the field) and
# each term. Times are core-seconds on a current x86-64 server. Where slices are cut follows from
# these numbers, and so do the digests of sliced circuits: they must not change.
_COSTS = np.array(
    [
        [0.3, 45e-6, 200e-6, 0, 0.2e-6],
        [0.6, 12e-6, 2e-6, 14e-6, 0.03e-6],
        [60e6, 300, 760, 0, 20],
        [120e6, 450, 450, 0, 18],
        [2e3, 64, 240, 0, 5],
    ]
)
# The first row above overstates a setup. These are its seconds on one core only, in building and
# writing the constraints, and those that all cores share.
_SETUP_SECONDS = np.array([[0.4, 0, 1e-6, 0, 0.17e-6], [0, 3e-6, 11e-6, 0, 0.04e-6]])


def sizes_of(system: System) -> Sizes:
    """The constraints, wires, quotients and terms of `system`."""
    sizes = np.bincount(
        [step.kind for step in system.steps], [step.size for step in system.steps], len(Kind)
    )
    wires = sizes[[Kind.SECRET, Kind.PRODUCT, Kind.QUOTIENT, Kind.PIN]].sum()
    return np.array([sum(system.count().values()), wires, sizes[Kind.QUOTIENT], system.terms])


def estimate(system: System) -> Estimate:
    """The costs of `system`."""
    sizes, speed = sizes_of(system), speedup()
    _, prove, *space = _predict(sizes)
    serial, parallel = _predict(sizes, _SETUP_SECONDS)
    return Estimate(float(serial + parallel / speed), float(prove / speed), *map(int, space))


def effort(sizes: Sizes) -> Reals:
    """The slicer's price for setup and a proof, which does not depend on this machine."""
    return np.asarray(_predict(sizes)[..., :2].sum(-1))


def memory(sizes: Sizes) -> Reals:
    """The bytes that setup or a proof needs at most."""
    return np.asarray(_predict(sizes)[..., 2:4].max(-1))


def _predict(sizes: Sizes, costs: Reals = _COSTS) -> Reals:
    domain = np.ldexp(1.0, np.frexp(np.maximum(sizes[..., :1] - 1, 0))[1])
    columns = np.concatenate([np.ones_like(domain), domain, sizes[..., 1:]], -1)
    return np.asarray(columns @ costs.T)
