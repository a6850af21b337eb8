"""The Poseidon2 permutation as constraints."""

import numpy as np

from jst.backends.transparent.poseidon2 import WIDTH, mix_full, mix_partial, round_constants
from jst.circuit import integers
from jst.circuit.builder import Wire


def permute(states: Wire) -> Wire:
    """Poseidon2 on each row of `states` [B, WIDTH]. It takes no advice, so it has one result."""
    identity = np.eye(WIDTH, dtype=np.int64)
    full, partial = (
        states.builder.lift(integers.array([mix(row) for row in identity.tolist()]))
        for mix in (mix_full, mix_partial)
    )
    first, states = identity[0], states @ full
    for added in map(integers.array, round_constants()):
        if len(added) == WIDTH:
            states = _seventh_power(states + added) @ full
        else:
            boxed = _seventh_power(states[:, :1] + added)
            states = (boxed * first + states * (1 - first)) @ partial
    return states


def _seventh_power(x: Wire) -> Wire:
    cube = x * x * x
    return cube * cube * x
