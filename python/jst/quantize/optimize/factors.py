"""Values that are held times a power of two for each column, and changes of those factors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jst.quantize.algebra import concat, reshape, take
from jst.quantize.lowering.layout import broadcast_to, compact
from jst.quantize.optimize.columns import ONE, other_axes
from jst.quantize.real import Amplify, Value, lift
from jst.tensors import Array, Reals

_WIDEST_SPREAD = 2.0**12  # factors that differ by more are applied apart, for want of room


@dataclass(frozen=True)
class Held:
    """`value` is the model's value times `factors`. `sizes` is how large its columns may be."""

    value: Value
    factors: Reals
    sizes: Reals

    def at(self, factors: Reals) -> Value:
        """The model's value times other factors."""
        ratios = compacted(factors / self.factors)
        if (ratios == 1).all():
            return self.value
        if self.value.constant is not None:
            return lift(self.value.constant * ratios)
        value = broadcast_to(self.value, np.broadcast_shapes(ratios.shape, self.value.shape))
        groups = groups_of(ratios, _WIDEST_SPREAD)
        return by_group(value, groups, lambda x, pick: amplified(x, pick(ratios)))

    def only_along(self, *axes: int) -> "Held":
        """The same, with factors that vary along no other axes."""
        factors = with_rank(self.factors, self.value.rank)
        kept = {axis % self.value.rank for axis in axes}
        factors = factors.min(tuple(set(range(factors.ndim)) - kept), keepdims=True)
        return replace(self, value=self.at(factors), factors=factors)

    def plain(self) -> Value:
        """The model's value itself."""
        return self.at(ONE)


def amplified(x: Value, factors: Reals) -> Value:
    """x times powers of two, which costs no constraint and loses nothing."""
    return Value(x.shape, Amplify(), (x, lift(compacted(factors))))


def groups_of(factors: Reals, spread: float) -> Array:
    """A number for each factor, the same for factors that are within `spread` of each other."""
    return np.asarray(np.log2(factors / factors.min()) // (np.log2(spread) + 1), np.int64)


def by_group(
    x: Value, groups: Array, compute: Callable[[Value, Callable[[Array], Array]], Value]
) -> Value:
    """An elementwise step, done apart on each group of x's columns.

    `compute` gets those columns, and a function that picks the same ones from an array.
    """
    if not groups.any():
        return compute(x, lambda array: array)
    groups = with_rank(compacted(groups), x.rank)
    axis, shape = int(np.argmax(groups.shape)), x.shape
    if groups.size > groups.shape[axis]:
        x, groups, axis = reshape(x, (-1,)), np.broadcast_to(groups, shape), 0
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]

    def part(columns: Array) -> Value:
        def pick(array: Array) -> Array:
            return np.broadcast_to(array, shape).reshape(x.shape).take(columns, axis)

        return compute(take(x, columns, axis), pick)

    joined = concat([part(columns) for columns in members], axis)
    return reshape(take(joined, np.argsort(np.concatenate(members)), axis), shape)


def compacted(array: Array) -> Array:
    """The array with length 1 on every axis along which it only repeats."""
    constant = compact(lift(array)).constant
    assert constant is not None
    return constant


def with_rank(array: Array, rank: int) -> Array:
    """The array with leading axes of length 1, as broadcasting adds them."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def largest_along(array: Array, axis: int, rank: int) -> Array:
    """The largest element for each entry of an axis, shaped to broadcast."""
    full = with_rank(array, rank)
    return np.asarray(full.max(other_axes(full.ndim, axis), keepdims=True))
