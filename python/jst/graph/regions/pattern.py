"""What repeated regions have in common: operators, attributes and wiring."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from jst.graph.constants import tensor_of
from jst.graph.nodes import is_op
from jst.graph.regions.region import Region, RegionError
from jst.graph.traits import SYMMETRIC

_Positions = Mapping[ir.Node, int]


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
    attributes = "" if is_op(node, "Constant") else ",".join(_attributes(node))
    return f"{name}[{attributes}]" if attributes else name


def _attributes(node: ir.Node) -> Iterator[str]:
    return (f"{name}={_text(each.value)}" for name, each in sorted(node.attributes.items()))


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
