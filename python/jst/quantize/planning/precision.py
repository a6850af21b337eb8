"""The two ways to choose scales and checked ranges. They only choose; intervals prove."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from jst.int64 import ops
from jst.int64.graph import Tensor
from jst.int64.interval import Interval
from jst.int64.movement import Movement
from jst.quantize.calibration import Ranges
from jst.quantize.optimize.rewrite import readers_of
from jst.quantize.options import QuantizeOptions
from jst.quantize.planning.fixed import check, exact_scale, peak_of, power_of_two
from jst.quantize.planning.sharp import (
    before_rounding,
    divisors,
    faint_rows,
    jumps,
    row_factors,
    sums_of_leaves,
    upstream,
)
from jst.quantize.real import RealGraph, Value
from jst.tensors import Array

BLIND_LIMIT = 8192.0
"""The checked magnitude of every tensor when there is no data."""

_SHARP_BITS = 24  # a float32's precision, for values that decide a rounding or a comparison
_SHARP_TABLE_BITS = 16
_SMALL_SHARE, _SMALL_BONUS = 64, 4  # a tensor this much smaller than the largest gets more bits
_USUAL_DEPTH = 2048
_MOST_INPUT_BITS = 36
_MANY_BITS = 20
_MOST_SPREAD, _MOST_FAINT = 20, 8
# Products stay below this where rounding can see to it: BLAS is exact there, and sums have room.
_COMFORT, _CRAMPED = 2**52, 2**60
_CRAMPED_SIZE = 2**12
_NOISE_UNITS = 255  # no checked range is so tight that rounding alone could break it


@dataclass(frozen=True)
class Widths:
    """A layer's precision in bits.

    Its observed peak gets `activations` bits, rescaling a product drops about `weights` bits,
    and tables are true to `tables` bits. `rescale` says whether a wide operand is rounded
    before the layer multiplies it; None decides by cost.
    """

    activations: int
    weights: int
    tables: int
    rescale: bool | None = None

    @classmethod
    def of(cls, bits: int) -> "Widths":
        """Widths at which, with the default headroom, quotient and remainder share a table."""
        return cls(bits, bits + 2, bits)


class Precision(ABC):
    """What the planner asks about each value."""

    base = 2
    rescales_products = False

    def __init__(self, ranges: Ranges, options: QuantizeOptions, blind_limit: float) -> None:
        self.ranges, self.options, self.blind_limit = ranges, options, blind_limit
        self.headroom = None if isinstance(options.headroom, str) else options.headroom

    def peak(self, value: Value) -> float | None:
        """The observed magnitude, with 1 for a value that was always zero."""
        return (self.ranges[value].peak or 1.0) if value in self.ranges else None

    def limit(self, value: Value) -> float | None:
        """The magnitude to check, or None where only derived ranges may be relied on."""
        peak = self.peak(value)
        if self.headroom is None:
            return None
        return self.blind_limit if peak is None else peak * self.headroom

    def bounds(self, value: Value, scale: Fraction) -> Interval | None:
        """The limit in integers, rounded up to whole bits, which are cheapest to check."""
        limit = self.limit(value)
        if limit is None:
            return None
        units = math.ceil(Fraction(limit) * scale) - (value not in self.ranges)
        top = max(2 ** units.bit_length() - 1, _NOISE_UNITS)
        return Interval(-top, top)

    def check(self, value: Value, x: Tensor) -> Tensor:
        """x, which stands for the value, checked against its bounds."""
        bounds, peak = self.bounds(value, x.scale), self.peak(value)
        headroom = None if peak is None else self.headroom
        return x if bounds is None else check(x, bounds, headroom, peak)

    @abstractmethod
    def scale(self, value: Value) -> Fraction:
        """The scale that the value is rounded to, when it is."""

    @abstractmethod
    def weight_scale(self, product: Value, weights: Array, x: Value, held: Tensor) -> Fraction:
        """The scale of the constant by which `product` multiplies x, which is held as given."""

    @abstractmethod
    def table_bits(self, value: Value) -> int:
        """The relative precision of the table that computes the value."""

    def tied_scale(self, table: Value) -> Fraction:
        """The scale of an embedding table that also serves as weights."""
        return self.scale(table)

    def rounds_operand(self, product: Value, x: Value, held: Tensor) -> bool:
        """Whether to round x before `product` multiplies it by constants."""
        return False

    def keeps_digits(self, value: Value) -> bool:
        """Whether its operands are rounded no more than int64 demands, whatever that costs."""
        return False

    def room(self, product: Value) -> int:
        """The magnitude beyond which a product is rounded at once."""
        return _CRAMPED if self.keeps_digits(product) else _COMFORT

    def table_floor(self, value: Value) -> float:
        """The result down to which a table's error is relative."""
        seen, peak = self.ranges.get(value), self.peak(value) or 1.0
        nearest = max(seen.low, -seen.high) if seen else 0.0
        # A result that keeps clear of zero, such as 1/√x, is usually a factor.
        return nearest if nearest > peak / 1024 else peak


class Uniform(Precision):
    """One scale for every tensor."""

    rescales_products = True

    def __init__(
        self, ranges: Ranges, options: QuantizeOptions, blind_limit: float = BLIND_LIMIT
    ) -> None:
        super().__init__(ranges, options, blind_limit)
        self.base = options.scale_base
        exponent = options.scale_exponent
        if exponent is None:
            exponent = max(1, round(18 / math.log2(self.base)))
        self.unit = Fraction(self.base) ** exponent

    def scale(self, value: Value) -> Fraction:
        return self.unit

    def weight_scale(self, product: Value, weights: Array, x: Value, held: Tensor) -> Fraction:
        if weights.dtype.kind == "i":
            return Fraction(1)
        return self.unit**2 if x.integer else self.unit

    def table_bits(self, value: Value) -> int:
        return min(max(int(self.unit).bit_length(), 8), _SHARP_TABLE_BITS)


class Calibrated(Precision):
    """A power of two for each tensor, from its observed range and its layer's widths."""

    def __init__(
        self,
        graph: RealGraph,
        ranges: Ranges,
        options: QuantizeOptions,
        depths: Mapping[str, int],
        widths: Widths,
        layers: Mapping[str, Widths] | None = None,
    ) -> None:
        super().__init__(ranges, options, BLIND_LIMIT)
        self.default, self.layers = widths, layers or {}
        self._depths, self._readers = depths, readers_of(graph)
        values = graph.values()
        self._deciding = upstream(values, jumps(values, ranges))
        self._sharp = before_rounding(values) | sums_of_leaves(values, ranges) | self._deciding
        self._divisors = divisors(values)
        self._row_factors, self._faint = row_factors(values, ranges), faint_rows(values, ranges)
        self._small = max(value.size for value in ranges) // _SMALL_SHARE
        compared = [x for x in graph.inputs.values() if x in self._sharp]
        self._compared_peak = max((ranges[x].peak for x in compared), default=0.0)

    def widths(self, value: Value) -> Widths:
        """The widths of the value's layer. An input's layer has the input's name."""
        return self.layers.get(value.layer, self.default)

    def scale(self, value: Value) -> Fraction:
        bits = self.widths(value).activations + max(self._bonus(value), self._spread(value))
        finer = min(bits + value.extra_bits, _MOST_INPUT_BITS)
        return self._scale(value, max(bits, finer, _SHARP_BITS if value in self._sharp else 0))

    def weight_scale(self, product: Value, weights: Array, x: Value, held: Tensor) -> Fraction:
        # The weights' rounding errors add up as the square root of the number of terms.
        deep = max(self._depths.get(product.layer, 1) / _USUAL_DEPTH, 1)
        bits = self.widths(product).weights + int(math.log2(deep) / 2)
        x_scale = min(held.scale, self._scale(x, self.widths(x).activations))
        wanted = self.scale(self._sink(product)) * 2**bits / x_scale
        unit = power_of_two(1 / (peak_of(weights) or 1))
        if product in self._sharp:
            least = most = max(bits, _SHARP_BITS + 1)
        else:
            least, most = bits - 3, bits + 10
        scale = min(max(wanted, unit * 2**least), unit * 2**most)
        # Weights that vanish beside their bias need no digits, and would leave it no room.
        scale = min(scale, power_of_two(_CRAMPED / 8 / (self.peak(product) or 1)) / x_scale)
        return exact_scale(weights, scale if weights.dtype.kind == "f" else max(scale, Fraction(1)))

    def tied_scale(self, table: Value) -> Fraction:
        assert table.constant is not None
        unit = power_of_two(1 / peak_of(table.constant))
        return exact_scale(table.constant, unit * 2 ** self.widths(table).weights)

    def table_bits(self, value: Value) -> int:
        bits = min(self.widths(value).tables + self._bonus(value) // 2, _SHARP_BITS)
        return max(bits, _SHARP_TABLE_BITS) if value in self._sharp else bits

    def rounds_operand(self, product: Value, x: Value, held: Tensor) -> bool:
        """Extra bits left on x have to be checked on every element of the product instead."""
        widths = self.widths(product)
        if widths.rescale is not None:
            return widths.rescale
        if isinstance(product.op, ops.Mul):
            return False
        excess = math.log2(held.scale / self.scale(x))
        return excess * product.size > (widths.activations + excess) * x.size / 2

    def keeps_digits(self, value: Value) -> bool:
        """A need for many bits shows that samples differ widely in size, or in small digits."""
        many = self.widths(value).activations >= _MANY_BITS
        return (many or value in self._deciding) and value.size <= _CRAMPED_SIZE

    def table_floor(self, value: Value) -> float:
        seen = self.ranges[value]
        if value in self._row_factors:
            return max(seen.low, seen.peak / 2**_MOST_SPREAD)
        if value in self._divisors and seen.low <= seen.peak / 1024 and seen.low > 0:
            return max(seen.low, seen.peak / 2**_SHARP_BITS)
        return super().table_floor(value)

    def _bonus(self, value: Value) -> int:
        return _SMALL_BONUS if value.size <= self._small else 0

    def _spread(self, value: Value) -> int:
        """The bits by which a value's least row falls short of its largest."""
        if value not in self._row_factors:
            return min(int(math.log2(max(self._faint.get(value, 1), 1))), _MOST_FAINT)
        seen = self.ranges[value]
        return int(math.log2(seen.peak / max(seen.low, seen.peak / 2**_MOST_SPREAD)))

    def _scale(self, value: Value, bits: int) -> Fraction:
        peak = self.peak(value) or 1.0
        reader = self._only_reader(value)
        if reader is not None and isinstance(reader.op, ops.Relu):
            peak = min(peak, max(8 * self.ranges[reader].peak, peak / 1024))
        if value.op is None and value in self._sharp and self._compared_peak <= 64 * peak:
            peak = max(peak, self._compared_peak)  # one scale, so that equal inputs stay equal
        return Fraction(2) ** (bits - math.frexp(peak)[1])

    def _only_reader(self, value: Value) -> Value | None:
        readers = self._readers[value]
        return readers[0] if len(readers) == 1 else None

    def _sink(self, value: Value) -> Value:
        """The value in which a product ends up being rounded."""
        ceiling = 4 * self.ranges[value].peak
        for _ in range(8):
            reader = self._only_reader(value)
            passes = reader and isinstance(reader.op, ops.Add | ops.MaxPool | Movement)
            if reader is None or not passes or self.ranges[reader].peak > ceiling:
                break
            value = reader
        return value
