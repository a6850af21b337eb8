"""The real-valued graph that ONNX operators are lowered to, before any scale is chosen.

It has the int64 model's primitives, and in place of its rescales and tables the few below.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from jst.encoding import Encoding
from jst.errors import DataError, ModelError
from jst.int64 import ops
from jst.int64.evaluate import encode_input
from jst.int64.graph import walk
from jst.quantize.ordinals import width_of
from jst.tensors import Array, Ints, Reals, Sample, Shape, TensorSpec
from jst_ops import arithmetic, scaling


class UnsupportedError(ModelError):
    """A node has no lowering in this form. The message is the reason alone."""


class RealOp(Protocol):
    """A primitive over float64."""

    def shape(self, *shapes: Shape) -> Shape:
        """The result's shape."""

    def evaluate(self, *operands: Array) -> Array:
        """The result."""


@dataclass(frozen=True)
class Floor(ops.Elementwise):
    """The largest integer that is at most x."""

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.floor(operands[0]))


@dataclass(frozen=True)
class Step(ops.Elementwise):
    """1 where x ≥ 0, else 0. One that has a `label`, unique in its layer, gets a reported band."""

    label: str = ""

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] >= 0, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Between:
    """`ops.Between` on an integer x. It holds its bounds, which float64 would round."""

    positions: Ints
    low: Ints
    high: Ints

    def shape(self, *shapes: Shape) -> Shape:
        return self.positions.shape

    def evaluate(self, *operands: Array) -> Array:
        return arithmetic.between(operands[0], self.positions, self.low, self.high).astype(float)


@dataclass(frozen=True)
class Quotient(ops.Elementwise):
    """a / b."""

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] / operands[1])


@dataclass(frozen=True)
class Amplify(ops.Mul):
    """x times constant powers of two, which are never rounded as weights are."""


@dataclass(frozen=True)
class Function(ops.Elementwise):
    """Any function of one real, which becomes a table. It gives NaN where it is undefined."""

    f: Callable[[Reals], Reals]

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(self.f(np.asarray(operands[0], np.float64)), np.float64)


@dataclass(frozen=True)
class Require(ops.Elementwise):
    """x, which must lie from `low` to `high`. Anything else is a named error at run time."""

    low: float
    high: float

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]


@dataclass(eq=False, repr=False)
class Value:
    """An input (no `op`, no `constant`), a constant, or the result of `op`.

    An `integer` value holds integers only (booleans are 0 and 1), and is never rounded.
    `layer` is the ONNX node that it came from, and `source` the ONNX tensor that it equals.
    """

    shape: Shape
    op: RealOp | None = None
    operands: tuple["Value", ...] = ()
    constant: Array | None = None
    integer: bool = False
    layer: str = ""
    source: str = ""
    factors: Reals | None = None
    """Powers of two, by column or channel, by which this is larger than the model's own value."""
    extra_bits: int = 0
    """For an input, the bits that a large mean or a far larger column takes up."""
    tied: "Value | None" = None
    """For an embedding table and for weights that are its transpose, that table."""

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __add__(self, other: "Operand") -> "Value":
        return apply(ops.Add(), self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return apply(ops.Mul(), self, other)

    def __neg__(self) -> "Value":
        return self * -1

    def __sub__(self, other: "Operand") -> "Value":
        return self + -lift(other)

    def __rsub__(self, other: "Operand") -> "Value":
        return -self + other

    def __truediv__(self, other: "Operand") -> "Value":
        divisor = lift(other)
        if divisor.constant is not None and self.constant is None:
            return self * (1 / divisor)
        return apply(Quotient(), self, divisor)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return lift(other) / self

    __radd__ = __add__
    __rmul__ = __mul__
    __array_ufunc__ = None  # so that `array * value` comes here


Operand = Value | Array | float


def lift(operand: Operand) -> Value:
    """The operand as a Value. Integer constants stay int64, and all others become float64."""
    if isinstance(operand, Value):
        return operand
    array = np.asarray(operand)
    if array.dtype.kind in "biu":
        if array.dtype == np.uint64 and (array >= 2**63).any():
            raise UnsupportedError("a constant does not fit in int64")
        return Value(array.shape, constant=array.astype(np.int64, copy=False), integer=True)
    array = array.astype(np.float64, copy=False)
    integer = all(_are_integers(part) for part in (array.flat[:16], array))
    return Value(array.shape, constant=array, integer=integer)


def _are_integers(array: Array) -> bool:
    return bool((array == np.rint(array)).all() and np.isfinite(array).all())


def apply(op: RealOp, *operands: Operand) -> Value:
    """The result of `op`, computed now if every operand is a constant."""
    values = tuple(lift(operand) for operand in operands)
    shape = op.shape(*(value.shape for value in values))
    arrays = [value.constant for value in values if value.constant is not None]
    if len(arrays) == len(values):
        common = np.result_type(*arrays)
        with np.errstate(all="ignore"):
            return lift(op.evaluate(*(array.astype(common, copy=False) for array in arrays)))
    integer = isinstance(op, Floor | Step) or (
        not isinstance(op, Quotient | Function) and all(value.integer for value in values)
    )
    return Value(shape, op, values, integer=integer)


@dataclass(frozen=True)
class Ordinals:
    """The exact view of a float input, which only `Between` reads, and where it may be NaN."""

    value: Value
    missing: Array


@dataclass(frozen=True)
class RealGraph:
    """A lowered model. `quantized` says that it rounds values itself, with Q/DQ."""

    inputs: dict[TensorSpec, Value]
    outputs: dict[TensorSpec, Value]
    quantized: bool = False
    ordinals: dict[TensorSpec, Ordinals] = field(default_factory=dict)
    words: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the words that the integers of an input or output of text stand for."""

    def feed(self, sample: Sample) -> dict[Value, Array]:
        """The array of each value that comes straight from the sample. NaN is 0 in `inputs`."""
        arrays: dict[Value, Array] = {}
        for spec, value in self.inputs.items():
            x, exact = np.asarray(sample[spec.name]), self.ordinals.get(spec)
            if spec.name in self.words:
                x = encode_input(x, Encoding(words=self.words[spec.name]))
            if exact is not None:
                arrays[exact.value] = scaling.ordinals(x, width_of(spec.dtype))
                x = np.where(exact.missing & np.isnan(x), 0, x)
            arrays[value] = np.asarray(x, float)
            _refuse_missing(spec, arrays[value])
        return arrays

    def values(self) -> list[Value]:
        """Every value, inputs first, and operands before their results."""
        return walk([*self.inputs.values(), *self.outputs.values()])


def _refuse_missing(spec: TensorSpec, x: Array) -> None:
    if np.isnan(x).any():
        place = int(np.isnan(x).argmax())
        index = [int(i) for i in np.unravel_index(place, x.shape)]
        where = f"in column '{spec.columns[place]}'" if spec.columns else f"at {index}"
        raise DataError(
            f"Input '{spec.name}' is missing (NaN) {where}, which the model does not handle.",
            "Replace it with a finite number, or export the model with an imputer.",
        )
