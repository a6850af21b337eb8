"""A graph as a tree of regions, and the patterns that repeated regions share.

A region is a chain of nodes, or a fork with its branches and their join. Finding them takes time
linear in the graph. Regions with one signature, as a network's blocks have, can be tuned as one.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import onnx_ir as ir

from jst.errors import JstError
from jst.graph.constants import tensor_of
from jst.graph.nodes import is_op, values_read
from jst.graph.traits import HEAVY, QUANTIZABLE, SYMMETRIC

MOST_STEPS = 10
"""A join must be fewer than this many steps from its fork, along every branch."""

MAX_SEQUENCE_SIZE = 10
_REFINED_FROM = 10
_MOST_HEAVY = 3
_AFTER_JOIN = 2
_Positions = Mapping[ir.Node, int]


class Wiring:
    """A snapshot of a graph's edges. A node also reads what its subgraphs read."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph, self.nodes = graph, list(graph)
        self.index = {node: index for index, node in enumerate(self.nodes)}
        self.reads = [values_read(node) for node in self.nodes]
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


class RegionError(JstError):
    """A region names nodes that its graph lacks, or does not match a pattern."""


class RegionType(StrEnum):
    """A LEAF holds nodes, a COMPOSITE holds regions, and the ROOT is the whole graph."""

    LEAF = "LEAF"
    COMPOSITE = "COMPOSITE"
    ROOT = "ROOT"


class Region:
    """`nodes` are the indices of its own nodes. A leaf's `level` is 0, and a parent's is higher."""

    def __init__(
        self,
        wiring: Wiring,
        nodes: Iterable[int] = (),
        children: Iterable["Region"] = (),
        *,
        root: bool = False,
    ) -> None:
        self.wiring, self.nodes, self.children = wiring, tuple(sorted(set(nodes))), tuple(children)
        for index in self.nodes:
            if not 0 <= index < len(wiring.nodes):
                raise RegionError(
                    f"A region names node {index}, but the graph has {len(wiring.nodes)} nodes.",
                    "Find the regions again after changing the graph.",
                )
        self.id = 0
        self.level: int = max((child.level + 1 for child in self.children), default=0)
        below = RegionType.COMPOSITE if self.children else RegionType.LEAF
        self.type = RegionType.ROOT if root else below

    def __repr__(self) -> str:
        return f"Region({self.id}, {self.type}, nodes={self.members})"

    @cached_property
    def members(self) -> tuple[int, ...]:
        """Its own nodes and its descendants', in graph order."""
        return tuple(sorted([*self.nodes, *(i for child in self.children for i in child.members)]))

    @cached_property
    def inputs(self) -> tuple[ir.Value, ...]:
        """The tensors that it reads from outside, apart from constants."""
        inside, wiring = set(self.members), self.wiring
        read = dict.fromkeys(value for index in self.members for value in wiring.reads[index])
        return tuple(v for v in read if wiring.producer(v) not in inside and tensor_of(v) is None)

    @cached_property
    def outputs(self) -> tuple[ir.Value, ...]:
        """Its tensors that are read outside, or are outputs of the graph."""
        inside, wiring = set(self.members), self.wiring
        return tuple(
            value
            for index in self.members
            for value in wiring.nodes[index].outputs
            if value.is_graph_output() or not inside.issuperset(wiring.readers.get(value, ()))
        )

    @property
    def op_types(self) -> list[str]:
        """The operators of its members."""
        return [self.wiring.nodes[index].op_type for index in self.members]

    @property
    def quantizable(self) -> bool:
        """Whether any of its operators gains from 8-bit operands."""
        return not QUANTIZABLE.isdisjoint(self.op_types)

    def walk(self) -> list["Region"]:
        """This region and all below it, breadth-first."""
        found = [self]
        for region in found:
            found.extend(region.children)
        return found


def find_regions(graph: ir.Graph, max_sequence_size: int = MAX_SEQUENCE_SIZE) -> Region:
    """The root of a sorted graph's regions. Each node is in one leaf; ids are breadth-first."""
    if max_sequence_size < 1:
        raise RegionError("--max-sequence-size must be 1 or more.")
    wiring = Wiring(graph)
    children = [_refine(wiring, nodes, max_sequence_size) for nodes in _partition(wiring)]
    root = Region(wiring, children=children, root=True)
    for number, region in enumerate(root.walk()):
        region.id = number
    return root


def _partition(wiring: Wiring) -> Iterator[list[int]]:
    free = set(range(len(wiring.nodes)))
    for start in range(len(wiring.nodes)):
        if start not in free:
            continue
        if not wiring.forks(start):
            free.remove(start)
            yield sorted([start, *_take_chain(wiring, start, free, len(free))])
        else:
            group = _take_branches(wiring, start, free)
            yield group + _take_chain(wiring, group[-1], free, _AFTER_JOIN)


def _take_chain(wiring: Wiring, after: int, free: set[int], most: int) -> list[int]:
    """The free nodes that follow in single file, through the next fork."""
    chain: list[int] = []
    while len(chain) < most and len(wiring.consumers[after]) == 1:
        (after,) = wiring.consumers[after]
        if after not in free:
            break
        free.remove(after)
        chain.append(after)
    return chain


def _take_branches(wiring: Wiring, fork: int, free: set[int]) -> list[int]:
    """The fork, its free branches and their join; the fork alone if it has no free join."""
    join, group = wiring.join(fork), [fork]
    free.remove(fork)
    if join in free:
        for node in group:
            reached = [] if node == join else [i for i in wiring.consumers[node] if i in free]
            free.difference_update(reached)
            group.extend(reached)
    return sorted(group)


def _refine(wiring: Wiring, nodes: Sequence[int], limit: int) -> Region:
    pieces = _pieces(wiring, nodes, limit) if len(nodes) >= _REFINED_FROM else [nodes]
    leaves = [Region(wiring, piece) for piece in pieces]
    return leaves[0] if len(leaves) == 1 else Region(wiring, children=leaves)


def _pieces(wiring: Wiring, nodes: Sequence[int], limit: int) -> list[Sequence[int]]:
    free, group_of, singles = set(nodes), dict[int, list[int]](), []
    for node in nodes:
        if node in free:
            group = _take_branches(wiring, node, free) if wiring.forks(node) else [node]
            group_of.update(dict.fromkeys(group, group))
            singles += group if len(group) == 1 else []
    for node in singles:
        consumers = wiring.consumers[node]
        if len(consumers) != 1 or consumers[0] not in group_of:
            continue
        own, following = group_of[node], group_of[consumers[0]]
        if max(len(own), len(following)) < limit and _is_light(wiring, own + following):
            following += own
            group_of.update(dict.fromkeys(own, following))
    return list({id(group_of[node]): group_of[node] for node in nodes}.values())


def _is_light(wiring: Wiring, nodes: Sequence[int]) -> bool:
    return sum(wiring.nodes[index].op_type in HEAVY for index in nodes) <= _MOST_HEAVY


@dataclass(frozen=True, eq=False)
class Match:
    """An instance in its pattern's order, so that a position means the same in every instance."""

    region: Region
    nodes: tuple[ir.Node, ...]
    """Its own nodes, then those of each of `children`."""
    children: tuple["Match", ...]
    slots: tuple[tuple[int, ...], ...]
    """For each of `nodes` its input indices, those of a symmetric operator sorted by origin."""
    signature: str


@dataclass(frozen=True)
class RegionPattern:
    """Equal for regions that differ only in names, shapes, types, weights and operand order."""

    signature: str
    size: int

    @classmethod
    def of(cls, region: Region) -> "RegionPattern":
        """The pattern that a region is an instance of."""
        return cls(arrange(region).signature, len(region.members))

    @property
    def digest(self) -> str:
        """The first 32 hex digits of the signature's SHA-256."""
        return _digest(self.signature)

    def matches(self, region: Region) -> bool:
        """Whether the region is an instance."""
        return self == RegionPattern.of(region)

    def match(self, region: Region) -> Match:
        """The instance in this pattern's order. Raises RegionError for any other region."""
        match = arrange(region)
        if match.signature != self.signature:
            raise RegionError(
                f"Region {region.id} has pattern {_digest(match.signature)}, not {self.digest}."
            )
        return match


def group_by_pattern(regions: Iterable[Region]) -> dict[RegionPattern, list[Region]]:
    """Each pattern's instances, with leaves first and otherwise in the order given."""
    groups: dict[RegionPattern, list[Region]] = {}
    for region in sorted(regions, key=lambda region: region.level):
        groups.setdefault(RegionPattern.of(region), []).append(region)
    return groups


def format_tree(
    region: Region,
    note: Callable[[Region], str] = lambda _: "",
    shown: Callable[[Region], bool] = lambda _: True,
) -> list[str]:
    """A line for the region and for each below it that is `shown`, ending in its `note`."""
    count = len(region.members)
    title = f"{region.type} {region.id}  {RegionPattern.of(region).digest[:8]}"
    content = f"{count} nodes" if region.children else " ".join(region.op_types)
    lines = [f"{title}  {content}  {note(region)}".rstrip()]
    children = [child for child in region.children if shown(child)]
    for child in children:
        first, *rest = format_tree(child, note, shown)
        branch, indent = ("`- ", "   ") if child is children[-1] else ("|- ", "|  ")
        lines += [branch + first, *(indent + line for line in rest)]
    return lines


def arrange(region: Region) -> Match:
    """A region in its own pattern's order."""
    children = sorted(
        map(arrange, region.children),
        key=lambda child: (-child.region.level, len(child.nodes), child.signature),
    )
    own = [region.wiring.nodes[index] for index in region.nodes]
    nodes = (*own, *(node for child in children for node in child.nodes))
    positions = {node: position for position, node in enumerate(nodes)}
    slots = tuple(_slots(node, positions) for node in nodes)
    signature = " ".join(f"{_operator(node)}({_operands(node, positions)})" for node in own)
    if children:
        wires = _digest(";".join(_operands(node, positions) for node in nodes))
        parts = "|".join(child.signature for child in children)
        signature = f"COMPOSITE({signature}|{parts}|wiring {wires})"
    return Match(region, nodes, tuple(children), slots, signature)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _slots(node: ir.Node, positions: _Positions) -> tuple[int, ...]:
    slots = range(len(node.inputs))
    if not is_op(node, *SYMMETRIC):
        return tuple(slots)
    return tuple(sorted(slots, key=lambda slot: _origin(node.inputs[slot], positions)))


def _operands(node: ir.Node, positions: _Positions) -> str:
    if is_op(node, *SYMMETRIC):
        return ",".join(sorted(_origin(value, positions) for value in node.inputs))
    wires = (_wire(value, positions) for value in node.inputs)
    return ",".join(f"{slot}:{wire}" for slot, wire in enumerate(wires) if wire)


def _wire(value: ir.Value | None, positions: _Positions) -> str:
    producer = None if value is None else value.producer()
    if value is None or producer is None or producer not in positions:
        return ""
    return f"@{positions[producer]}.{value.index()}"


def _origin(value: ir.Value | None, positions: _Positions) -> str:
    producer = None if value is None else value.producer()
    if producer is not None and producer in positions:
        return f"inside:{producer.op_type}{_wire(value, positions)}"
    if tensor_of(value) is not None:
        return "constant"
    return "input" if producer is None else f"outside:{producer.op_type}"


def _operator(node: ir.Node) -> str:
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    given = [] if is_op(node, "Constant") else sorted(node.attributes.items())
    attributes = ",".join(f"{key}={_text(each.value)}" for key, each in given)
    return f"{name}[{attributes}]" if attributes else name


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, int | str | bytes):
        return str(value)
    if isinstance(value, ir.Graph):
        positions = {node: position for position, node in enumerate(value)}
        return _digest(" ".join(_operator(n) + _operands(n, positions) for n in positions))
    if isinstance(value, list | tuple):
        return "x".join(map(_text, value))
    return "*"  # Tensors are weights, and types are types: neither counts.
