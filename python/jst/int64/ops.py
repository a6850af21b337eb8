"""The arithmetic primitives: for each, its shape, derived interval, value, reach and node."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from jst.int64.graph import Attributes, NodeSpec, Op, Reach, Reaches, Tensor, ints
from jst.int64.interval import INT64, Interval
from jst.tensors import Array, Ints, Shape
from jst_ops import arithmetic
from jst_ops.attributes import integers, read_window
from jst_ops.weights import Weights
from jst_ops.window import Window

_ZERO = Interval(0, 0)
_WINDOW = ("kernel_shape", "strides", "pads", "dilations")


class Elementwise(Op):
    """Operands broadcast as in numpy."""

    def shape(self, *shapes: Shape) -> Shape:
        return np.broadcast_shapes(*shapes)

    def reaches(self, result: Tensor) -> Reaches:
        return _broadcast_reaches(result)


@dataclass(frozen=True)
class Add(Elementwise, written_as="Add", arity=2):
    """a + b."""

    def interval(self, *operands: Tensor) -> Interval:
        a, b = operands
        return a.interval + b.interval

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] + operands[1])


@dataclass(frozen=True)
class Mul(Elementwise, written_as="Mul", arity=2):
    """a × b."""

    def interval(self, *operands: Tensor) -> Interval:
        a, b = operands
        return Interval(0, a.interval.peak**2) if a is b else a.interval * b.interval

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] * operands[1])


@dataclass(frozen=True)
class Max(Elementwise, written_as="Int64Max", arity=2):
    """The larger of a and b."""

    def interval(self, *operands: Tensor) -> Interval:
        a, b = (operand.interval for operand in operands)
        return Interval(max(a.low, b.low), max(a.high, b.high))

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.maximum(operands[0], operands[1]))


@dataclass(frozen=True)
class Relu(Elementwise, written_as="Int64Relu"):
    """The larger of x and 0."""

    def interval(self, *operands: Tensor) -> Interval:
        (x,) = operands
        return Interval(max(x.interval.low, 0), max(x.interval.high, 0))

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.maximum(operands[0], 0))


@dataclass(frozen=True, eq=False)
class Between(Op, written_as="Int64Between", arity=3):
    """For each i, 1 if low[i] ≤ x[positions[i]] ≤ high[i], else 0. Positions are row-major."""

    positions: Ints

    def shape(self, *shapes: Shape) -> Shape:
        x, low, high = shapes
        if not low == high == self.positions.shape == (self.positions.size,):
            raise ValueError("the positions and bounds are not lists of one length")
        if Interval.of(self.positions) not in Interval(0, math.prod(x) - 1):
            raise ValueError(f"a position lies outside the shape {x}")
        return low

    def interval(self, *operands: Tensor) -> Interval:
        return Interval(0, 1)

    def evaluate(self, *operands: Array) -> Array:
        x, low, high = operands
        return arithmetic.between(x, self.positions, low, high).astype(x.dtype)


@dataclass(frozen=True)
class Rescale(Elementwise, written_as="Int64Rescale"):
    """floor(x / divisor), for a fixed positive divisor."""

    divisor: int

    def interval(self, *operands: Tensor) -> Interval:
        (x,) = operands
        if not 0 < self.divisor < 2**63:
            raise ValueError(f"the divisor {self.divisor} is not a positive int64")
        return Interval(x.interval.low // self.divisor, x.interval.high // self.divisor)

    def evaluate(self, *operands: Array) -> Array:
        return arithmetic.floor_divide(operands[0], int(self.divisor))

    def write(self, shape: Shape) -> NodeSpec:
        return NodeSpec(self.op_type, (ints(self.divisor),))

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(parameters[0].item())


@dataclass(frozen=True)
class Divide(Elementwise, written_as="Int64Divide", arity=2):
    """floor(a / b), for b proved positive."""

    def interval(self, *operands: Tensor) -> Interval:
        a, b = (operand.interval for operand in operands)
        if b.low < 1:
            raise ValueError("the divisor is not proved positive")
        corners = [x // y for x in (a.low, a.high) for y in (b.low, b.high)]
        return Interval(min(corners), max(corners))

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] // operands[1])


@dataclass(frozen=True)
class RangeCheck(Elementwise, written_as="Int64RangeCheck"):
    """x itself, where every element lies in `bounds`; otherwise the run fails.

    `subject` names the float model's tensor. `headroom` is the factor that made the bounds out
    of the observed `peak` (a real value); both are None where the bounds have another origin.
    """

    bounds: Interval
    subject: str
    headroom: float | None = None
    peak: float | None = None

    def interval(self, *operands: Tensor) -> Interval:
        (x,) = operands
        both = x.interval & self.bounds
        if both.low > both.high:
            raise ValueError(f"no value of '{self.subject}' can pass its range check")
        return both

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]

    def write(self, shape: Shape) -> NodeSpec:
        bounds = self.bounds & INT64
        return NodeSpec(self.op_type, (ints(bounds.low, bounds.high),))

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(Interval(*parameters[0].tolist()), "")


@dataclass(frozen=True)
class Lookup(Op, written_as="Int64Lookup", arity=2):
    """table[x], for a constant table with any number of trailing axes and x proved a row."""

    weights_at = 1

    def shape(self, *shapes: Shape) -> Shape:
        x, table = shapes
        return (*x, *table[1:])

    def interval(self, *operands: Tensor) -> Interval:
        x, table = operands
        if table.value is None or not table.shape:
            raise ValueError("the table is not a constant array")
        if x.interval not in self.domain(*operands):
            raise ValueError("the index is not proved to be a row of the table")
        return table.interval

    def domain(self, *operands: Tensor) -> Interval:
        return Interval(0, operands[1].shape[0] - 1)

    def reaches(self, result: Tensor) -> Reaches:
        return {axis: [Reach(axis), None] for axis in range(len(result.operands[0].shape))}

    def evaluate(self, *operands: Array) -> Array:
        x, table = operands
        return np.asarray(table[x.astype(np.int64)], np.result_type(x, table))


@dataclass(frozen=True, eq=False)
class Piecewise(Elementwise, written_as="Int64Piecewise"):
    """values[i] + slopes[i] × (x − edges[i]), for the i with edges[i] ≤ x < edges[i + 1].

    The edges rise strictly, and x is proved to lie between the first and the last.
    """

    edges: Ints
    values: Ints
    slopes: Ints

    def interval(self, *operands: Tensor) -> Interval:
        (x,) = operands
        widths = np.diff(self.edges.astype(object))
        fits = widths.shape == self.values.shape == self.slopes.shape == (max(1, widths.size),)
        if not fits or (widths < 1).any():
            raise ValueError("the table's edges, values and slopes do not fit together")
        if x.interval not in self.domain():
            raise ValueError("the operand is not proved to lie inside the table")
        return Interval.of(self.values) | Interval.of(self.values + self.slopes * (widths - 1))

    def domain(self, *operands: Tensor) -> Interval:
        return Interval(int(self.edges[0]), int(self.edges[-1]) - 1)

    def evaluate(self, *operands: Array) -> Array:
        return arithmetic.piecewise(operands[0], self.edges, self.values, self.slopes)


@dataclass(frozen=True)
class MaxPool(Op, written_as="Int64MaxPool"):
    """The largest element of each window over [N, C, ...]. Padding never wins."""

    window: Window

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        return self.window.output_of_pool(x)

    def interval(self, *operands: Tensor) -> Interval:
        return operands[0].interval

    def reaches(self, result: Tensor) -> Reaches:
        return {axis: [x] for axis, x in (_window_reaches(self.window) | {1: Reach(1)}).items()}

    def evaluate(self, *operands: Array) -> Array:
        return arithmetic.max_pool(operands[0], self.window)

    def write(self, shape: Shape) -> NodeSpec:
        return NodeSpec(self.op_type, (), _write_window(self.window))

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(_read_window(attributes))


@dataclass(frozen=True)
class Conv(Op, written_as="Int64Conv", arity=3):
    """Convolution of x [N, C, ...] with w [M, C / group, ...], plus the constant bias [M]."""

    window: Window
    group: int
    weights_at = 1

    def shape(self, *shapes: Shape) -> Shape:
        x, w, bias = shapes
        if bias != w[:1]:
            raise ValueError(f"the bias {bias} does not fit the weights {w}")
        return self.window.output_of_conv(x, w, self.group)

    def interval(self, *operands: Tensor) -> Interval:
        x, w, bias = operands
        seen = x.interval | _ZERO if any(self.window.pads) else x.interval
        if w.value is None or bias.value is None:
            return _sum_of(math.prod(w.shape[1:]), seen * w.interval) + bias.interval
        return _weighted_sum(seen, w.filters, bias.value[:, None])

    def reaches(self, result: Tensor) -> Reaches:
        found: Reaches = {axis: [x, None, None] for axis, x in _window_reaches(self.window).items()}
        return found | ({1: [None, Reach(0), Reach(0)]} if self.group == 1 else {})

    def evaluate(self, *operands: Array) -> Array:
        x, w, bias = operands
        w = w.astype(np.result_type(x, w), copy=False)
        result = arithmetic.conv(x, w, self.window, self.group)
        result += bias.reshape(-1, *[1] * (x.ndim - 2))
        return result

    def weigh(self, x: Ints, most: int, w: Tensor, bias: Ints) -> Ints:
        """`evaluate`, quicker for constant weights and |x| ≤ `most`."""
        result = arithmetic.weighted_conv(x, w.filters, most, self.window, self.group)
        result += bias.reshape(-1, *[1] * (x.ndim - 2))
        return result

    def write(self, shape: Shape) -> NodeSpec:
        others = {"auto_pad": "NOTSET", "group": self.group}
        return NodeSpec(self.op_type, (), _write_window(self.window) | others)

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls(_read_window(attributes), attributes["group"])


@dataclass(frozen=True)
class MatMul(Op, written_as="Int64Gemm Int64MatMul", arity=3):
    """a @ b over the last two axes, batches broadcast, plus a constant bias that broadcasts."""

    weights_at = 1

    def shape(self, *shapes: Shape) -> Shape:
        a, b, bias = shapes
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise ValueError(f"cannot multiply matrices {a} and {b}")
        result = (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
        if np.broadcast_shapes(result, bias) != result:
            raise ValueError(f"the bias {bias} does not broadcast to {result}")
        return result

    def interval(self, *operands: Tensor) -> Interval:
        a, b, bias = operands
        if bias.value is not None and b.value is not None:
            return _weighted_sum(a.interval, b.columns, bias.value)
        if bias.value is not None and a.value is not None:
            return _weighted_sum(b.interval, Weights(a.value, -1), bias.value)
        return _sum_of(a.shape[-1], a.interval * b.interval) + bias.interval

    def reaches(self, result: Tensor) -> Reaches:
        found, rank = _broadcast_reaches(result), len(result.shape)
        found[rank - 2][1] = found[rank - 1][0] = None
        return found

    def evaluate(self, *operands: Array) -> Array:
        a, b, bias = operands
        return np.asarray(arithmetic.matmul(a, b.astype(np.result_type(a, b), copy=False)) + bias)

    def weigh(self, x: Ints, most: int, w: Tensor, bias: Ints) -> Ints:
        """`evaluate`, quicker for constant weights and |x| ≤ `most`."""
        if len(w.shape) > 2:
            return self.evaluate(x, w.columns.values, bias)
        result = arithmetic.weighted_matmul(x, w.columns, most)
        result += bias
        return result

    def write(self, shape: Shape) -> NodeSpec:
        plain = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
        return NodeSpec("Int64MatMul") if len(shape) > 2 else NodeSpec("Int64Gemm", (), plain)

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        return cls()


def _broadcast_reaches(result: Tensor) -> Reaches:
    """Along each axis, the same rows of each operand that is not repeated along it."""

    def reach(x: Tensor, axis: int) -> Reach | None:
        own = axis - len(result.shape) + len(x.shape)
        return Reach(own) if own >= 0 and x.shape[own] > 1 else None

    return {axis: [reach(x, axis) for x in result.operands] for axis in range(len(result.shape))}


def _window_reaches(window: Window) -> dict[int, Reach]:
    """The batch, and each spatial axis on which no window lies wholly in the padding."""
    found, rank = {0: Reach(0)}, len(window.kernel)
    for i, span in enumerate(window.spans):
        if max(window.pads[i::rank]) < span:
            found[i + 2] = Reach(i + 2, window.strides[i], window.pads[i], span)
    return found


def _write_window(window: Window) -> dict[str, str]:
    lists = (window.kernel, window.strides, window.pads, window.dilations)
    return {name: ",".join(map(str, x)) for name, x in zip(_WINDOW, lists, strict=True)}


def _read_window(attributes: Attributes) -> Window:
    kernel, *others = (attributes[name].decode() for name in _WINDOW)
    return read_window(integers(kernel), *others)


def _sum_of(count: int, term: Interval) -> Interval:
    return Interval(count * term.low, count * term.high)


def _weighted_sum(x: Interval, weights: Weights, bias: Ints) -> Interval:
    """Bounds on Σ weight × x + bias, sum by sum, from the weights' signs."""
    positive, negative = weights.sums
    low = positive * x.low + negative * x.high + bias.astype(object)
    high = positive * x.high + negative * x.low + bias.astype(object)
    return Interval(int(low.min()), int(high.max()))
