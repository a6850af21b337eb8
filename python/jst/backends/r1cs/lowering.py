"""Programs in which every constraint is one product, since plain R1CS has no challenge."""

import math

import numpy as np

from jst.backends.terms import PADDING, fan_in, taps
from jst.circuit import integers
from jst.circuit import program as p
from jst.circuit.builder import Builder, Wire, rewrite
from jst.tensors import Array

_LONGEST_REPEATED = 8
"""Terms of an expression that is copied into many others. A longer one gets a wire."""

_LONGEST_DOUBLED = 64
"""Terms of an expression that is written twice."""


def lower(program: p.Program) -> p.Program:
    """The same relation without ranges, tables, or sums of products of two unknowns."""
    return rewrite(program, _Lowering())


class _Lowering:
    def __init__(self) -> None:
        self._lengths: list[int] = []

    def __call__(self, builder: Builder, instruction: p.Instruction) -> Wire | bool:
        wire = builder.wire
        match instruction:
            case p.AssertRange(x, low, high):
                _assert_below(self._short(wire(x), _LONGEST_DOUBLED) - low, high - low + 1)
            case p.AssertTable(x, table):
                _assert_row(self._short(wire(x), _LONGEST_REPEATED), table)
            case p.AssertBilinear(form, a, b, c) if form != p.Elementwise():
                builder.assert_zero(self._sums(form, wire(a), wire(b)) - wire(c))
            case p.Product(_, form, a, b) if form != p.Elementwise():
                return self._sums(form, wire(a), wire(b))
            case _:
                return False
        return True

    def _sums(self, form: p.BilinearForm, a: Wire, b: Wire) -> Wire:
        builder, shape = a.builder, integers.bilinear_shape(form, a.shape, b.shape)
        uses = math.prod(shape) * fan_in(form, b.shape)
        a, b = (self._short(x, _LONGEST_REPEATED) if uses > 2 * x.size else x for x in (a, b))
        if a.constant is not None or b.constant is not None:
            return builder.product(form, a, b)
        i, j = taps(form, a.shape, b.shape)
        real = i != PADDING
        products = a.reshape(a.size)[i[real]] * b.reshape(b.size)[j[real]]
        places = np.cumsum(real).reshape(real.shape) * real
        terms = builder.concatenate([np.array([0]), products])[places]
        return terms.dot(np.ones(i.shape[1], np.int64)).reshape(*shape)

    def _short(self, x: Wire, longest: int) -> Wire:
        """x, or for one constraint an element a wire that equals it."""
        if x.constant is not None or self._length(x) <= longest:
            return x
        copy = x.builder.advice("copy/1", x.shape, [x])
        x.builder.assert_zero(x - copy)
        return copy

    def _length(self, x: Wire) -> int:
        """A bound on the wires in each expression of x."""
        ref, builder, lengths = x.ref, x.builder, self._lengths
        for instruction in builder.instructions[len(lengths) :]:
            read = [lengths[operand] for operand in p.reads(instruction)]
            if isinstance(instruction, p.Select):
                lengths.append(max(read))
            elif isinstance(instruction, p.Combine):
                lengths.append(sum(read))
            elif isinstance(instruction, p.Product) and not all(read):
                lengths.append(sum(read) * fan_in(instruction.form, builder.shape(instruction.b)))
            else:
                lengths.append(int(not isinstance(instruction, p.Constant)))
        return lengths[ref]


def _assert_below(x: Wire, size: int) -> None:
    """0 ≤ x < size, in one constraint a bit.

    The top bit weighs size − 2^(k − 1), so the weighted sums of k bits are exactly the range.
    The lowest bit is what the others leave of x, which saves asserting their sum.
    """
    builder, top = x.builder, (size - 1).bit_length() - 1
    if top > 0:
        x -= _bits(x, range(top, top + 1))[..., 0] * (size - (1 << top))
    if top > 1:
        x -= _bits(x, range(1, top)).dot(integers.array([1 << i for i in range(1, top)]))
    builder.assert_range(x, 0, min(size - 1, 1))


def _bits(x: Wire, places: range) -> Wire:
    bits = x.builder.limbs(x, places, [1] * len(places))
    x.builder.assert_product(bits, bits, bits)
    return bits


def _assert_row(x: Wire, table: Array) -> None:
    """x [..., C] is a row of `table`, laid out as pages of lines: pages + lines × C constraints.

    Bits that sum to 1 pick one page, whose lines are then linear in them. The weights of the
    lines sum to 1, so one is not 0, and that line must equal x.
    """
    builder, (rows, columns) = x.builder, table.shape
    lines = min(range(1, math.isqrt(rows) + 1), key=lambda n: -(-rows // n) + n * columns)
    pages = -(-rows // lines)
    book = table[np.minimum(np.arange(pages * lines), rows - 1)].reshape(pages, lines * columns)
    x = x.reshape(x.size // columns, columns)
    page = _summing_to_one(x[:, 0], table[:, 0], np.arange(rows) // lines, pages)
    line = _summing_to_one(x[:, 0], table[:, 0], np.arange(rows) % lines, lines)
    if pages > 1:
        builder.assert_product(page, page, page)
    offered = (page @ book).reshape(x.shape[0], lines, columns)
    builder.assert_product(line[:, :, None], offered - x[:, None, :], 0)


def _summing_to_one(key: Wire, keys: Array, labels: Array, count: int) -> Wire:
    """[N, count] with rows that sum to 1: honestly, 1 at the label of the key's row."""
    builder, others = key.builder, np.arange(1, count)
    if count == 1:
        return builder.lift(np.ones((key.size, 1), np.int64))
    rest = builder.advice("one_hot/1", (key.size, count - 1), [key], keys, labels, others)
    return builder.concatenate([1 - rest.dot(np.ones_like(others))[:, None], rest], 1)
