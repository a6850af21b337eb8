"""Decision trees without branches: every test is made, and exactly one leaf of each tree is 1."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from jst.quantize.algebra import between, concat, matmul, reshape, take
from jst.quantize.lowering.thresholds import Compared
from jst.quantize.real import UnsupportedError, Value, lift

_OPPOSITES = {"LEQ": "GT", "LT": "GTE", "NEQ": "EQ"}
_CHEAP_LEVELS = 8
"""Subtracting saves a product but doubles the derived interval, so only the last levels do it."""


@dataclass(frozen=True)
class Test:
    """Whether a feature is GT, GTE or EQ a threshold, and the outcome if it is missing."""

    mode: str
    feature: int
    threshold: float
    if_missing: bool


@dataclass(frozen=True)
class Branch:
    """An inner node, and where each outcome of its test leads."""

    test: Test
    yes: Hashable
    no: Hashable

    @classmethod
    def of(
        cls, mode: str, feature: int, threshold: float, missing: int, yes: Hashable, no: Hashable
    ) -> "Branch":
        """A branch in any of ONNX's modes, such as "LT". With `missing`, NaN goes to `yes`."""
        if_missing = bool(missing) or mode == "NEQ"
        if mode in _OPPOSITES:
            mode, if_missing, yes, no = _OPPOSITES[mode], not if_missing, no, yes
        if mode not in _OPPOSITES.values():
            raise UnsupportedError(f"branches of mode {mode} are not supported")
        return cls(Test(mode, feature, threshold, if_missing), yes, no)


def reach(
    x: Compared, roots: Iterable[Hashable], branches: Mapping[Hashable, Branch]
) -> tuple[list[Hashable], Value]:
    """The leaves (all nodes but `branches`), and for each a column: 1 where x's row ends there.

    A leaf with several parents is listed once for each.
    """
    targets = list(roots)
    levels = _levels(targets, branches)
    # In the order of their nodes: that of their thresholds would show, even with hashed weights.
    asked = dict.fromkeys(branches[key].test for level in levels for key in level)
    tests = sorted(asked, key=lambda test: test.mode)
    column = {test: index for index, test in enumerate(tests)}
    outcomes = _outcomes(x, tests) if tests else x.value
    edges = lift(np.ones((x.value.size // x.value.shape[-1], len(targets)), np.int64))
    leaves: list[Hashable] = []
    ends = []
    for depth, level in enumerate(levels):
        forks = [branches[key] for key in level]
        reached = _arrivals(edges, targets, level)
        passed = take(outcomes, [column[fork.test] for fork in forks], 1)
        yes = reached * passed
        no = reached - yes if depth >= len(levels) - _CHEAP_LEVELS else reached * (1 - passed)
        done = set(level)
        ended = [index for index, key in enumerate(targets) if key not in branches]
        waiting = [i for i, key in enumerate(targets) if key in branches and key not in done]
        leaves += [targets[index] for index in ended]
        ends.append(take(edges, ended, 1))
        edges = concat([take(edges, waiting, 1), yes, no], 1)
        targets = [*(targets[i] for i in waiting), *(f.yes for f in forks), *(f.no for f in forks)]
    return leaves + targets, concat([*ends, edges], 1)


def _levels(roots: Sequence[Hashable], branches: Mapping[Hashable, Branch]) -> list[list[Hashable]]:
    """The inner nodes that the roots lead to, each in the first level below all its parents."""
    sorter: TopologicalSorter[Hashable] = TopologicalSorter()
    found = list(dict.fromkeys(root for root in roots if root in branches))
    seen = set(found)
    for key in found:
        sorter.add(key)
        for child in (branches[key].yes, branches[key].no):
            if child in branches:
                sorter.add(child, key)
                found += [] if child in seen else [child]
                seen.add(child)
    try:
        sorter.prepare()
    except CycleError as error:
        raise UnsupportedError("its nodes do not form trees") from error
    levels = []
    while sorter.is_active():
        levels.append(list(sorter.get_ready()))
        sorter.done(*levels[-1])
    return levels


def _arrivals(edges: Value, targets: Sequence[Hashable], level: Sequence[Hashable]) -> Value:
    """For each node of the level, the sum of the edges that lead to it."""
    incoming: dict[Hashable, list[int]] = {key: [] for key in level}
    for index, key in enumerate(targets):
        incoming.get(key, []).append(index)
    columns = [indices[0] for indices in incoming.values()]
    shared = [place for place, key in enumerate(level) if len(incoming[key]) > 1]
    if shared:
        groups = [incoming[level[place]] for place in shared]
        adder = np.repeat(np.eye(len(groups), dtype=np.int64), list(map(len, groups)), 0)
        sums = matmul(take(edges, np.concatenate(groups), 1), adder)
        ones = np.ones(sums.size, np.int64)  # a sum is 0 or 1 anyway, and now intervals show it
        sums = reshape(between(sums, np.arange(sums.size), ones, ones), sums.shape)
        for number, place in enumerate(shared):
            columns[place] = len(targets) + number
        edges = concat([edges, sums], 1)
    return take(edges, columns, 1)


def _outcomes(x: Compared, tests: list[Test]) -> Value:
    """A row for each of x's, with a column for each of the tests, which are sorted by mode."""
    width = x.value.shape[-1]
    starts, parts = np.arange(0, x.value.size, width), []
    if not all(0 <= test.feature < width for test in tests):
        raise UnsupportedError(f"it tests a feature that is not among its input's {width}")
    for mode in sorted({test.mode for test in tests}):
        chosen = [test for test in tests if test.mode == mode]
        places = starts[:, None] + np.array([test.feature for test in chosen], np.int64)
        thresholds = np.tile([test.threshold for test in chosen], len(starts))
        if_missing = np.tile([test.if_missing for test in chosen], len(starts))
        parts.append(reshape(x.test(mode, places.ravel(), thresholds, if_missing), places.shape))
    return concat(parts, 1)
