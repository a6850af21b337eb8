"""Packing bounded tensors into field elements, and hashing those as `layout` does."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from jst.circuit import field, poseidon
from jst.circuit.builder import Builder
from jst.circuit.layout import Packing, Section
from jst.circuit.wire import Wire
from jst.tensors import Array


def pack(x: Wire, packing: Packing) -> Wire:
    """The field elements of x. Each value is bounded to its slot, so no two tensors share them."""
    slots = min(packing.slots, max(packing.size, 1))
    groups = _in_rows((x + packing.offset).reshape(x.size), slots)
    return groups.dot(field.elements([1 << i * packing.bits for i in range(slots)]))


def digest(builder: Builder, section: Section, tensors: Sequence[Wire]) -> Wire:
    """`Section.digest` of `tensors` under a private salt, which may be any field element."""
    message = [builder.private(section.salt_name, ()).reshape(1)]
    for packing, x in zip(section.tensors, tensors, strict=True):
        message += [builder.lift(field.elements([packing.header])), pack(x, packing)]
    return sponge(builder.concatenate(message))


def sponge(message: Wire) -> Wire:
    """`poseidon.sponge`."""
    return absorb(message, message.builder.lift(poseidon.first_capacity(message.size)))[1:]


def absorb(message: Wire, capacity: Wire) -> Wire:
    """The sponge's capacity and result after `message`, with all blocks permuted side by side.

    The capacities between blocks are advice. The first is given and each further one is
    asserted to come out of the block before, so by induction none is free.
    """
    builder, blocks = message.builder, _in_rows(message, poseidon.RATE)
    carried = builder.advice("sponge/1", (blocks.shape[0] - 1,), [blocks, capacity])
    capacities = builder.concatenate([capacity.reshape(1), carried])
    states = _permute(builder.concatenate([capacities[:, None], blocks], 1))
    builder.assert_zero(states[:-1, 0] - carried)
    return states[-1]


def _in_rows(flat: Wire, width: int) -> Wire:
    """`flat` in rows of `width`, the last one filled with zeros."""
    padded = flat.builder.concatenate([flat, np.zeros(-flat.size % width, np.int64)])
    return padded.reshape(padded.size // width, width)


def _permute(states: Wire) -> Wire:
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
    rounds, mixing = (field.elements(np.array(part, object)) for part in poseidon.constants())
    identity = np.eye(poseidon.WIDTH, dtype=np.int64)
    state, offset, maps = identity, identity[0] * 0, []
    for number, added in enumerate(rounds):
        offset = field.add(offset, added)
        boxes = 1 if number in poseidon.PARTIAL else poseidon.WIDTH
        maps.append((state[:, :boxes], offset[:boxes]))
        if number in poseidon.PARTIAL:
            untouched = 1 - identity[0]
            state = field.elements(np.vstack([state * untouched, identity[0]]) @ mixing.T)
            offset = field.elements((offset * untouched) @ mixing.T)
        else:
            state, offset = mixing.T, identity[0] * 0
    return [*maps, (state[:, :2], offset[:2])]
