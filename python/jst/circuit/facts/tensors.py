"""Each fact as int64 primitives. It adds no advice of its own, so their gadgets make it unique."""

import logging
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from jst.circuit.facts.meaning import ArgMax, Comparison, Fact, Part
from jst.circuit.field import MOST_BITS
from jst.encoding import Encoding
from jst.errors import ModelError
from jst.int64 import movement, ops
from jst.int64.graph import Op, Port, Tensor, constant, walk
from jst.int64.interval import INT64, Interval
from jst.tensors import Array, TensorSpec

LAYER = "(revealed)"
GROUP = 64
"""Classes meet in groups first, so that nearly all comparisons carry a short tie-breaker."""
_WORD = 1 << 62


def port_of(fact: Fact) -> Port:
    """The fact as an output of the model."""
    port = _port_of(fact)
    bits = max(x.interval.signed_bits for x in walk([port.tensor], {fact.part.port.tensor}))
    if bits > MOST_BITS:
        raise ModelError(
            f"Revealing {fact.text!r} needs {bits} bits, and a circuit allows {MOST_BITS}.",
            "Reveal a fact about columns of like size, or quantize with calibration data.",
        )
    return port


def _port_of(fact: Fact) -> Port:
    part = fact.part
    if isinstance(fact, Comparison):
        return _port(fact.text, np.dtype(bool), Encoding(), _compare(fact))
    if isinstance(fact, ArgMax):
        return _port(fact.text, np.dtype(np.int64), Encoding(), _arg_max(_on_one_scale(part)))
    x, encoding = _select(part), part.port.encoding
    if isinstance(encoding.scale, tuple):
        x = _apply(movement.Reshape((x.size,)), x)
        encoding = replace(encoding, scale=Encoding.of(part.scales.ravel()).scale, axis=-1)
    return _port(fact.text, part.port.spec.dtype, encoding, x)


def _port(name: str, dtype: np.dtype[np.generic], encoding: Encoding, x: Tensor) -> Port:
    return Port(TensorSpec(name, dtype, x.shape), encoding, x)


def _compare(fact: Comparison) -> Tensor:
    """The sign of x − edge, where the edge is the least integer on the threshold's upper side."""
    x = _select(fact.part)

    def edge(scale: float) -> int:
        exact = fact.threshold * Fraction(scale)
        least = math.ceil(exact) if fact.relation in (">=", "<") else math.floor(exact) + 1
        return min(max(least, x.interval.low), x.interval.high + 1)

    scales = fact.part.scales
    edges = {scale: edge(scale) for scale in set(scales.flat)}
    sign = _add(x, -np.array([edges[scale] for scale in scales.flat], object).reshape(x.shape))
    while sign.interval not in Interval(-1, 0):
        sign = _apply(ops.Rescale(_WORD), sign)
    holds = _add(sign, 1) if fact.relation.startswith(">") else _multiply(sign, -1)
    if holds.interval.low == holds.interval.high:
        logging.getLogger(__name__).warning(
            f"{fact.text!r} is {'true' if holds.interval.low else 'false'} for every input that "
            "passes the range checks, since the threshold lies outside the output's range."
        )
    return holds  # Never a constant: its interval rests on the checks behind x, which must stay.


def _on_one_scale(part: Part) -> Tensor:
    """The part, times the least integers that give all of its columns the same scale."""
    scales = part.scales
    if (scales == scales[..., :1]).all():
        return _select(part)
    units = {scale: 1 / Fraction(scale) for scale in set(scales.flat)}
    common = Fraction(
        math.gcd(*(unit.numerator for unit in units.values())),
        math.lcm(*(unit.denominator for unit in units.values())),
    )
    factors = np.array([int(units[scale] / common) for scale in scales.flat], object)
    return _multiply(_select(part), factors.reshape(scales.shape))


def _arg_max(x: Tensor) -> Tensor:
    """Each value gets a rank that falls along the axis. The winner's rank gives its place.

    The last group is filled up with the last value, under lower ranks that cannot win.
    """
    axis, count = len(x.shape) - 1, x.shape[-1]
    width = min(count, GROUP)
    places = np.arange(-(-count // width) * width).reshape(-1, width)
    groups = _apply(movement.Take(axis, np.minimum(places, count - 1)), x)
    best, rank = _knockout(groups, constant(places[0, ::-1]))
    if len(places) > 1:
        _, rank = _knockout(best, _add(rank, places[::-1, 0]))
    index = _within(_add(_multiply(rank, -1), places.size - 1), count)
    return _apply(movement.Reshape(x.shape[:-1]), index)


def _knockout(x: Tensor, ranks: Tensor) -> tuple[Tensor, Tensor]:
    """The largest value along the last axis, and the highest of the distinct ranks that have it.

    Keys x·span + rank are ordered by value first. Each Max takes one of them out.
    """
    axis, span = len(x.shape) - 1, 1 << ranks.interval.high.bit_length()
    keys = _apply(ops.Add(), _multiply(x, span), ranks)
    while (count := keys.shape[-1]) > 1:
        sides = np.split(np.arange(count), [count // 2, count // 2 * 2])
        left, right, odd = (movement.Take(axis, side) for side in sides)
        larger = _apply(ops.Max(), _apply(left, keys), _apply(right, keys))
        keys = _apply(movement.Concat(axis), larger, _apply(odd, keys)) if count % 2 else larger
    key = _apply(movement.Reshape(x.shape[:-1]), keys)
    best = _apply(ops.Rescale(span), key)
    return best, _within(_apply(ops.Add(), key, _multiply(best, -span)), span)


def _within(x: Tensor, count: int) -> Tensor:
    """x, which is always below `count` and not negative, though its interval does not show it."""
    return _apply(ops.RangeCheck(Interval(0, count - 1), LAYER), x)


def _select(part: Part) -> Tensor:
    whole = part.port.tensor
    return _apply(movement.Take(0, part.positions), _apply(movement.Reshape((whole.size,)), whole))


def _add(x: Tensor, numbers: Array | int) -> Tensor:
    return _apply(ops.Add(), x, _constant(numbers))


def _multiply(x: Tensor, numbers: Array | int) -> Tensor:
    return _apply(ops.Mul(), x, _constant(numbers))


def _constant(numbers: Array | int) -> Tensor:
    """Integers of any size."""
    array = np.asarray(numbers, object)
    if (interval := Interval.of(array)) in INT64:
        return constant(array)
    total = _add(_multiply(_constant(array // _WORD), _WORD), array % _WORD)
    return replace(total, interval=interval)


def _apply(op: Op, *operands: Tensor) -> Tensor:
    """As `graph.apply`, but a circuit has room for more than int64."""
    shape = op.shape(*(operand.shape for operand in operands))
    return Tensor(shape, op.interval(*operands), op, operands, layer=LAYER)
