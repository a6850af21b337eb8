"""Packing bounded tensors into field elements, and hashing those as `layout` does."""

import numpy as np

from jst.circuit import integers
from jst.circuit.builder import Builder, Wire
from jst.circuit.packing import Packing
from jst.int64.interval import Interval


def pack(x: Wire, packing: Packing, derived: Interval | None = None) -> Wire:
    """The field elements of x. Each value is bounded to its slot, so no two tensors share them.

    If the packing is wide, x holds the limbs. `derived` is as in `pack_naturals`.
    """
    packing = packing.in_limbs
    shifted = derived and derived + Interval(packing.offset, packing.offset)
    return pack_naturals((x + packing.offset).reshape(packing.size), packing.bits, shifted)


def pack_naturals(flat: Wire, bits: int, derived: Interval | None = None) -> Wire:
    """Values from 0 to 2^bits − 1, as many to a field element as fit.

    The wrap check requires that they are. It sees that from their assertions, or for a gadget's
    result from the interval that was `derived` for it.
    """
    builder = flat.builder
    slots = min(builder.field.element_bits // bits, max(flat.size, 1))
    rows = _in_rows(flat, slots)
    if derived and rows.constant is None:
        builder.derived[rows.ref] = derived | Interval(0, 0)  # The last row is filled with zeros.
    return rows.dot(integers.array([1 << i * bits for i in range(slots)]))


def salt(builder: Builder, name: str) -> Wire:
    """The private field elements that salt a digest. They may be any."""
    sponge = builder.field.sponge
    return builder.private(name, sponge.shape).reshape(sponge.size)


def hash_message(message: Wire) -> Wire:
    """`Sponge.hash`."""
    builder = message.builder
    start = builder.lift(integers.array(builder.field.sponge.start(message.size)))
    return absorb(message, start)[1]


def absorb(message: Wire, capacity: Wire) -> tuple[Wire, Wire]:
    """The sponge's capacity and digest after `message`, with all blocks permuted side by side.

    The capacities between blocks are advice. The first is given and each further one is
    asserted to come out of the block before, so by induction none is free.
    """
    builder, sponge = message.builder, message.builder.field.sponge
    blocks, size = _in_rows(message, sponge.rate), sponge.size
    carried = builder.advice(sponge.hint, (blocks.shape[0] - 1, size), [blocks, capacity])
    states = sponge.constrain(builder.concatenate([capacity.reshape(1, size), carried]), blocks)
    builder.assert_zero(states[:-1, :size] - carried)
    return states[-1, :size], states[-1, size:]


def _in_rows(flat: Wire, width: int) -> Wire:
    """`flat` in rows of `width`, the last one filled with zeros."""
    padded = flat.builder.concatenate([flat, np.zeros(-flat.size % width, np.int64)])
    return padded.reshape(padded.size // width, width)
