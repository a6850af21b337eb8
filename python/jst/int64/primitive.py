"""What every primitive has beside its shape, interval and value: its node in the int64 file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from jst.tensors import Ints, Shape

Attributes = Mapping[str, Any]

PRIMITIVES: dict[str, type["Primitive"]] = {}
"""The classes of `ops` and `movement`, by the operator that each is written as."""


@dataclass(frozen=True, eq=False)
class NodeSpec:
    """An ONNX node without its names. `parameters` are initializers that follow its operands."""

    op_type: str
    parameters: tuple[Ints, ...] = ()
    attributes: Attributes = field(default_factory=dict)


class Primitive:
    """A subclass names its operators, and how many operands it has (None: any number).

    Unless it says otherwise, its fields are arrays, which are written as the node's parameters.
    """

    op_type: ClassVar[str]
    arity: ClassVar[int | None]
    weights_at: ClassVar[int | None] = None
    """The operand that may be a constant of a narrow type."""

    def __init_subclass__(cls, written_as: str = "", arity: int | None = 1) -> None:
        for op_type in written_as.split():
            PRIMITIVES[op_type], cls.op_type, cls.arity = cls, op_type, arity

    def write(self, shape: Shape) -> NodeSpec:
        """The node that makes a result of that shape."""
        return NodeSpec(self.op_type, tuple(vars(self).values()))

    @classmethod
    def read(cls, attributes: Attributes, *parameters: Ints) -> Self:
        """The reverse of `write`. It may guess: a node counts only if it is written back alike."""
        return cls(*parameters)


def ints(*values: int) -> Ints:
    """A parameter that holds these numbers."""
    return np.array(values, np.int64)
