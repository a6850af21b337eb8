"""A set of nodes, and the smaller sets that it is made of."""

from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property

import onnx_ir as ir

from jst.errors import JstError
from jst.graph.constants import tensor_of
from jst.graph.regions.wiring import Wiring
from jst.graph.traits import QUANTIZABLE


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
