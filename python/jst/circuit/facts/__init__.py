"""Facts about a model's outputs, which a statement can hold in their place."""

from collections.abc import Mapping, Sequence

from jst.circuit.facts.grammar import parse
from jst.circuit.facts.pruning import prune
from jst.circuit.facts.tensors import port_of
from jst.int64.graph import Graph, Port
from jst.tensors import Array

__all__ = ["fact_ports", "fact_values", "prune"]


def fact_ports(graph: Graph, expressions: Sequence[str]) -> tuple[Port, ...]:
    """A port for each expression, under its text. The tensors behind them may pass int64.

    Hashed weights must be hidden already: thresholds are public, and the intervals shape the facts.
    """
    return tuple(port_of(parse(text, graph.outputs)) for text in expressions)


def fact_values(
    graph: Graph, expressions: Sequence[str], outputs: Mapping[str, Array]
) -> list[list[int]]:
    """The flat integers of each port, worked out from the model's `outputs` without a circuit."""
    facts = (parse(text, graph.outputs) for text in expressions)
    return [fact.values(outputs[fact.part.port.spec.name]) for fact in facts]
