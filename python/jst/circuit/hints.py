"""The honest values of advice.

Stored programs call these by name, so a name keeps its meaning for ever: a change gets a new
number. Hints constrain nothing, and give some answer for any operands, forged ones too.
"""

from collections.abc import Callable

import numpy as np

from jst.circuit import field, poseidon
from jst.circuit.program import Contraction, Convolution
from jst.tensors import Array
from jst_ops.window import Window


def copy(x: Array) -> Array:
    """x itself."""
    return x


def quotient(a: Array, b: Array, base: Array) -> Array:
    """How far floor(a / b) lies above `base`, or 0."""
    return _larger(field.subtract(_floor(a, b), base), np.array(0))


def shortfall(a: Array, b: Array) -> Array:
    """How far floor(a / b) lies below 0, or 0."""
    return _larger(field.elements(-_floor(a, b)), np.array(0))


def maximum(a: Array, b: Array, base: Array) -> Array:
    """max(a, b) − base."""
    return field.subtract(_larger(a, b), base)


def limbs(x: Array, shifts: Array, widths: Array) -> Array:
    """On a new last axis, the `widths[i]` bits of x from bit `shifts[i]` up."""
    masks = field.elements([(1 << int(width)) - 1 for width in widths])
    x, shifts, masks = field.widened(0, field.residues(x), shifts, masks)
    return field.elements((x[..., None] >> shifts) & masks)


def position(x: Array, keys: Array) -> Array:
    """The index of the largest of `keys` that does not exceed x."""
    x, keys = field.widened(0, x, keys)
    order = np.argsort(keys, kind="stable")
    return np.asarray(order[np.maximum(np.searchsorted(keys[order], x, "right") - 1, 0)])


def row(x: Array, keys: Array, rows: Array) -> Array:
    """The entry of `rows` at the `position` of x."""
    return np.asarray(rows[position(x, keys)])


def one_hot(x: Array, keys: Array, labels: Array, choices: Array) -> Array:
    """On a new last axis, 1 for the one of `choices` that is the label at x's `position`."""
    return np.asarray(row(x, keys, labels)[..., None] == choices, dtype=np.int64)


def digit(x: Array, weight: Array, most: Array) -> Array:
    """floor(x / weight), kept between 0 and `most`."""
    return field.elements(np.clip(*field.widened(0, _floor(x, weight), np.array(0), most)))


def tally(*queries_and_table: Array) -> Array:
    """For each row of the table [R, C], how many of the queries [..., C] begin as it does."""
    *queries, table = queries_and_table
    firsts = np.concatenate([each[..., 0].ravel() for each in queries])
    return np.bincount(position(firsts, field.elements(table[:, 0])), minlength=len(table))


def contraction(a: Array, b: Array) -> Array:
    """a @ b."""
    return field.bilinear(Contraction(), a, b)


def convolution(a: Array, b: Array, group: Array, *window: Array) -> Array:
    """a convolved with b. `window` lists the kernel, strides, pads and dilations."""
    geometry = Window(*(tuple(part.tolist()) for part in window))
    return field.bilinear(Convolution(geometry, int(group)), a, b)


def sponge(blocks: Array, start: Array) -> Array:
    """The sponge's capacity after each of `blocks` [B, rate] but the last."""
    capacities = [int(start)]
    for block in blocks[:-1].tolist():
        capacities.append(poseidon.permute([capacities[-1], *block])[0])
    return field.elements(capacities[1:])


def _floor(a: Array, b: Array) -> Array:
    a, b = field.widened(0, a, _larger(b, np.array(1)))
    return field.elements(a // b)


def _larger(a: Array, b: Array) -> Array:
    return field.elements(np.maximum(*field.widened(0, a, b)))


HINTS: dict[str, Callable[..., Array]] = {
    "copy/1": copy,
    "quotient/1": quotient,
    "shortfall/1": shortfall,
    "maximum/1": maximum,
    "limbs/1": limbs,
    "row/1": row,
    "one_hot/1": one_hot,
    "digit/1": digit,
    "tally/1": tally,
    "contraction/1": contraction,
    "convolution/1": convolution,
    "sponge/1": sponge,
}
