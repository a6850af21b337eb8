"""The table of expansions, and what they share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.graph.edit import Builder
from jst.graph.nodes import static_shape
from jst.graph.passes.base import LeftAlone
from jst.tensors import Array

Input = ir.Value | None
Expansion = Callable[..., ir.Value | list[ir.Value]]
"""Takes a builder, the node's inputs in order and its attributes by name; gives its outputs."""

EXPANSIONS: dict[str, Expansion] = {}


def expands(*op_types: str) -> Callable[[Expansion], Expansion]:
    """Register the expansion of these operators."""

    def register(expansion: Expansion) -> Expansion:
        EXPANSIONS.update(dict.fromkeys(op_types, expansion))
        return expansion

    return register


def shape_of(value: Input) -> tuple[int, ...]:
    """The shape of an input, without which its node stays as it is."""
    shape = static_shape(value)
    if shape is None:
        raise LeftAlone("the shape of its input is not known")
    return shape


def as_float(b: Builder, x: Input) -> ir.Value:
    """x as float32."""
    return b.op("Cast", x, to=int(ir.DataType.FLOAT))


def plus(b: Builder, x: ir.Value, addend: Input) -> ir.Value:
    """x with an optional addend."""
    return x if addend is None else b.op("Add", x, addend)


def number(value: Any) -> Array:
    """A float32 constant."""
    return np.asarray(value, np.float32)
