"""Turns each elementwise region on one tensor, if it needs a table at all, into one table."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from jst.int64 import ops
from jst.int64.graph import walk
from jst.quantize.calibration import Calibration
from jst.quantize.real import Function, MeanSquare, Quotient, RealGraph, RealOp, Value
from jst.tensors import Reals

_FUSABLE = (ops.Add, ops.Mul, ops.Max, ops.Relu, Quotient, Function)
_ALIKE = 32


@dataclass(frozen=True)
class Chain:
    """A function of x. Steps read x, numbers or earlier steps, by position in that order."""

    numbers: tuple[float, ...]
    steps: tuple[tuple[RealOp, tuple[int, ...]], ...]

    def __call__(self, x: Reals) -> Reals:
        results = [x, *map(np.asarray, self.numbers)]
        for op, positions in self.steps:
            results.append(op.evaluate(*(results[position] for position in positions)))
        return results[-1]


def fuse_tables(graph: RealGraph, ranges: Calibration) -> None:
    """Fuse in place. A table that is read elsewhere anyway ends its region."""
    first = _exported_tables(graph, ranges, ends=())
    tables = _exported_tables(graph, ranges, ends=first)
    chains = {value: _chain(value, root) for value, root in tables.items()}
    for value, root in tables.items():
        if value.operands != (root,) or not isinstance(value.op, Function):
            value.op, value.operands = Function(chains[value]), (root,)


def _exported_tables(
    graph: RealGraph, ranges: Calibration, ends: Container[Value]
) -> dict[Value, Value]:
    """The values that hold a Function and are read outside their region, with its root."""
    roots: dict[Value, Value] = {}
    tabled: dict[Value, None] = {}
    for value in graph.values():
        inner = [x for x in value.operands if x in roots and x not in ends]
        found = {roots[x] if x in inner else x for x in value.operands if x.constant is None}
        if len(found) == 1 and _is_pointwise(value):
            holds_table = isinstance(value.op, Function) or any(x in tabled for x in inner)
            if isinstance(value.op, Quotient) and not (holds_table and _has_no_pole(value, ranges)):
                continue
            if isinstance(value.op, Quotient) and _has_unlike_rows(value, found, ranges):
                continue
            roots[value] = found.pop()
            if holds_table:
                tabled[value] = None
    readers = graph.readers()
    return {
        value: roots[value]
        for value in tabled
        if any(x is None or roots.get(x) is not roots[value] for x in readers[value])
    }


def _is_pointwise(value: Value) -> bool:
    return isinstance(value.op, _FUSABLE) and all(
        x.shape == value.shape if x.constant is None else x.constant.min() == x.constant.max()
        for x in value.operands
    )


def _has_no_pole(quotient: Value, ranges: Calibration) -> bool:
    divisor = ranges.get(quotient.operands[1])
    return divisor is None or divisor.low > 0 or divisor.high < 0


def _has_unlike_rows(quotient: Value, roots: set[Value], ranges: Calibration) -> bool:
    """Whether a norm's rows differ so much that the slopes of 1/√x would not fit in int64.

    Those of √x do, and each row then gets a division.
    """
    divisor = ranges.get(quotient.operands[1])
    is_norm = any(isinstance(root.op, MeanSquare) for root in roots)
    return is_norm and divisor is not None and divisor.high > _ALIKE * divisor.low


def _chain(value: Value, root: Value) -> Chain:
    region = walk([value], known={root})
    numbers = {x: float(x.constant.flat[0]) for x in region if x.constant is not None}
    steps = {x: x.op for x in region if x.op is not None}
    position = {x: index for index, x in enumerate([root, *numbers, *steps])}
    return Chain(
        tuple(numbers.values()),
        tuple((op, tuple(position[operand] for operand in x.operands)) for x, op in steps.items()),
    )
