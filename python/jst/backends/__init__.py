"""Proof backends. They implement the instructions and know no neural network.

A backend's package loads only the standard library at first, because verifying must start quickly.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from jst.backends.base import Backend
from jst.backends.groth16 import Groth16
from jst.backends.transparent import Transparent
from jst.errors import FormatError, JstError

if TYPE_CHECKING:
    from jst.int64.graph import Graph

T = TypeVar("T")

BACKENDS: list[Backend] = [Transparent(), Groth16()]
"""The registry."""
DEFAULT = BACKENDS[0]

COUNTERS = (*(backend.name for backend in BACKENDS), "r1cs")
"""Whose cost a model can be tuned for: a backend's, or that of the R1CS export."""
DEFAULT_COUNTER = DEFAULT.name


def by_name(name: str) -> Backend:
    """The backend that a flag names."""
    for backend in BACKENDS:
        if backend.name == name:
            return backend
    raise JstError(f"There is no backend {name!r}.", f"Choose from {_names(BACKENDS)}.")


def by_id(recorded: str) -> Backend:
    """The backend that a circuit folder records."""
    for backend in BACKENDS:
        if backend.id == recorded:
            return backend
    raise FormatError(
        f"This circuit is for the backend {recorded[:60]!r}, which this jst does not have.",
        f"Upgrade jst, or compile the model again with --backend {_names(BACKENDS)}.",
    )


def require(backend: Backend, what: str, part: Callable[[Backend], T | None]) -> T:
    """`part(backend)`. If it has none, refuse `what` and name the backends that do."""
    if found := part(backend):
        return found
    raise JstError(
        f"The {backend.name} backend has no {what}.",
        f"Compile the model with --backend {_names(list(filter(part, BACKENDS)))}.",
    )


def count_constraints(graph: "Graph", counter: str = DEFAULT_COUNTER) -> dict[str, int]:
    """The exact cost of each layer by one of `COUNTERS`, at the default visibility."""
    from jst.backends import r1cs
    from jst.circuit.compile import compile_graph

    if counter == "r1cs":
        return r1cs.count(compile_graph(graph, r1cs.FIELD).program)
    backend = by_name(counter)
    return backend.count(compile_graph(graph, backend.field).program)


def counter_id(counter: str) -> str:
    """How tuning states and caches record one of `COUNTERS`."""
    return "gnark" if counter == Groth16.name else counter


def _names(backends: list[Backend]) -> str:
    return " or ".join(backend.name for backend in backends)
