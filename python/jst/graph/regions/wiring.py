"""Who reads whom in a sorted graph, by node index."""

from collections.abc import Iterator

import onnx_ir as ir

from jst.graph.nodes import subgraphs

MOST_STEPS = 10
"""A join must be fewer than this many steps from its fork, along every branch."""


class Wiring:
    """A snapshot of a graph's edges. A node also reads what its subgraphs read."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph, self.nodes = graph, list(graph)
        self.index = {node: index for index, node in enumerate(self.nodes)}
        self.reads = [list(dict.fromkeys(_values_read(node))) for node in self.nodes]
        self.readers: dict[ir.Value, list[int]] = {}
        for index, values in enumerate(self.reads):
            for value in values:
                self.readers.setdefault(value, []).append(index)
        self.consumers = [
            sorted({reader for value in node.outputs for reader in self.readers.get(value, ())})
            for node in self.nodes
        ]
        self._joins: dict[int, tuple[int, int]] = {}
        for index in reversed(range(len(self.nodes))):
            if found := self._meeting(index):
                self._joins[index] = found

    def producer(self, value: ir.Value | None) -> int | None:
        """The node of this graph that computes a value."""
        node = None if value is None else value.producer()
        return None if node is None else self.index.get(node)

    def forks(self, index: int) -> bool:
        """Whether several nodes read this one."""
        return len(self.consumers[index]) > 1

    def join(self, index: int) -> int | None:
        """The nearest node that every path from this one passes, if it is near enough."""
        return self._joins[index][0] if index in self._joins else None

    def _meeting(self, index: int) -> tuple[int, int] | None:
        """The join and its distance: each branch hops from join to join until they coincide."""
        ahead = dict.fromkeys(self.consumers[index], 1)
        while len(ahead) > 1:
            last, moved = max(ahead), dict[int, int]()
            for node, steps in ahead.items():
                if node < last:
                    if node not in self._joins or self._leaves_graph(node):
                        return None
                    node, further = self._joins[node]
                    steps += further
                if steps >= MOST_STEPS:
                    return None
                moved[node] = max(steps, moved.get(node, 0))
            ahead = moved
        return next(iter(ahead.items()), None)

    def _leaves_graph(self, index: int) -> bool:
        return any(value.is_graph_output() for value in self.nodes[index].outputs)


def _values_read(node: ir.Node) -> Iterator[ir.Value]:
    yield from (value for value in node.inputs if value is not None)
    for body in subgraphs(node):
        inner = (value for child in body.all_nodes() for value in child.inputs)
        yield from (value for value in inner if value is not None and value.graph is node.graph)
