"""Cutting a graph into regions, in time linear in its size."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from jst.graph.regions.region import Region, RegionError
from jst.graph.regions.wiring import Wiring
from jst.graph.traits import HEAVY

MAX_SEQUENCE_SIZE = 10
_REFINED_FROM = 10
_MOST_HEAVY = 3
_AFTER_JOIN = 2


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
