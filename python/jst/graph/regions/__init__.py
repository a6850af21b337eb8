"""A graph as a tree of regions, and the patterns that repeated regions share."""

from jst.graph.regions.discover import find_regions
from jst.graph.regions.pattern import RegionPattern, format_tree, group_by_pattern
from jst.graph.regions.region import Region, RegionError, RegionType
from jst.graph.regions.wiring import Wiring

__all__ = [
    "Region",
    "RegionError",
    "RegionPattern",
    "RegionType",
    "Wiring",
    "find_regions",
    "format_tree",
    "group_by_pattern",
]
