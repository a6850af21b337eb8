"""What setup and proving will cost, from the sizes that gnark's work follows."""

import numpy as np

from jst.backends.base import Estimate
from jst.backends.costs import Sizes, padded
from jst.backends.groth16.system import Kind, System
from jst.backends.process import speedup
from jst.tensors import Ints

# One row for each field of an Estimate. The columns are what it costs to have a circuit at all,
# and then each point of the FFT domain, each wire, each quotient (a value as wide as the field) and
# each term. Times are core-nanoseconds on a current x86-64 server. Where slices are cut follows
# from these numbers, and so do the digests of sliced circuits: they must not change.
_COSTS = np.array(
    [
        [300_000_000, 45_000, 200_000, 0, 200],
        [600_000_000, 12_000, 2_000, 14_000, 30],
        [60_000_000, 300, 760, 0, 20],
        [120_000_000, 450, 450, 0, 18],
        [2_000, 64, 240, 0, 5],
    ]
)
# The first row above overstates a setup. These are its times on one core only, in building and
# writing the constraints, and those that all cores share.
_SETUP_TIMES = np.array([[400_000_000, 0, 1_000, 0, 170], [0, 3_000, 11_000, 0, 40]])


def sizes_of(system: System) -> Sizes:
    """The constraints, wires, quotients and terms of `system`."""
    sizes = np.bincount(
        [step.kind for step in system.steps], [step.size for step in system.steps], len(Kind)
    ).astype(np.int64)
    wires = sizes[[Kind.SECRET, Kind.PRODUCT, Kind.QUOTIENT, Kind.PIN]].sum()
    return np.array([sum(system.count().values()), wires, sizes[Kind.QUOTIENT], system.terms])


def estimate(sizes: Sizes) -> Estimate:
    """The costs of a system of these sizes."""
    speed = speedup()
    _, prove, *space = _predict(sizes)
    serial, parallel = _predict(sizes, _SETUP_TIMES)
    return Estimate(
        float(serial + parallel / speed) / 1e9, float(prove / speed) / 1e9, *map(int, space)
    )


def effort(sizes: Sizes) -> Ints:
    """The slicer's price for setup and a proof, which does not depend on this machine."""
    return np.asarray(_predict(sizes)[..., :2].sum(-1))


def memory(sizes: Sizes) -> Ints:
    """The bytes that setup or a proof needs at most."""
    return np.asarray(_predict(sizes)[..., 2:4].max(-1))


def _predict(sizes: Sizes, costs: Ints = _COSTS) -> Ints:
    domain = padded(sizes[..., :1])
    columns = np.concatenate([np.ones_like(domain), domain, sizes[..., 1:]], -1)
    return np.asarray(columns @ costs.T)
