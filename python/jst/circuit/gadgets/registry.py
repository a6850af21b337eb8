"""What a gadget is given, and the registry of gadgets by primitive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from jst.circuit.builder import Builder
from jst.circuit.gadgets.ranges import Bounded, Demand
from jst.circuit.wire import Wire
from jst.int64.graph import Tensor


@dataclass(frozen=True)
class Call:
    """One tensor to be constrained. A gadget may meet the `demand`; the compiler does the rest."""

    builder: Builder
    tensor: Tensor
    operands: tuple[Bounded, ...]
    demand: Demand

    @property
    def wires(self) -> list[Wire]:
        """The operands' wires."""
        return [operand.wire for operand in self.operands]

    def result(self, wire: Wire) -> Bounded:
        """A wire that equals the primitive's result, and so lies in its derived interval."""
        return Bounded(wire.broadcast(self.tensor.shape), self.tensor.interval)


Gadget = Callable[[Any, Call], Bounded]
GADGETS: dict[type, Gadget] = {}

G = TypeVar("G", bound=Gadget)


def gadget(*primitives: type) -> Callable[[G], G]:
    """Register a function of the op and its call as the gadget of `primitives`."""

    def register(function: G) -> G:
        GADGETS.update(dict.fromkeys(primitives, function))
        return function

    return register
