"""The Poseidon permutation as constraints."""

from functools import cache

import numpy as np

from jst.backends.groth16 import poseidon
from jst.circuit import integers
from jst.circuit.builder import Wire
from jst.tensors import Array


def permute(states: Wire) -> Wire:
    """Poseidon on each row of `states` [B, WIDTH]: three products for each S-box."""
    builder, known = states.builder, [states]
    *rounds, (last, _) = _affine_maps()
    for number, (matrix, offset) in enumerate(rounds):
        x = builder.concatenate(known, 1) @ matrix + offset
        square = x * x
        boxed = square * square * x
        known = [*known, boxed] if number in poseidon.PARTIAL else [boxed]
    return known[0] @ last


@cache
def _affine_maps() -> list[tuple[Array, Array]]:
    """For each round, and then the result: its S-box inputs in terms of earlier S-box outputs.

    Composing the linear layers here keeps the partial rounds to one short expression each.
    """
    rounds, mixing = (_reduced(integers.array(part)) for part in poseidon.constants())
    identity = np.eye(poseidon.WIDTH, dtype=np.int64)
    state, offset, maps = identity, identity[0] * 0, []
    for number, added in enumerate(rounds):
        offset = _reduced(integers.add(offset, added))
        boxes = 1 if number in poseidon.PARTIAL else poseidon.WIDTH
        maps.append((state[:, :boxes], offset[:boxes]))
        if number in poseidon.PARTIAL:
            untouched = 1 - identity[0]
            state = _reduced(np.vstack([state * untouched, identity[0]]) @ mixing.T)
            offset = _reduced((offset * untouched) @ mixing.T)
        else:
            state, offset = mixing.T, identity[0] * 0
    return [*maps, (state[:, :2], offset[:2])]


def _reduced(values: Array) -> Array:
    return integers.reduced(integers.array(values), poseidon.PRIME)
