"""Tree ensembles (ai.onnx.ml).

A circuit has no branches, so every test is made. A node is reached where its parent is and the
parent's test leads to it, which is one product. Exactly one leaf of each tree is then 1, and the
scores are those leaves times the matrix of their votes.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from jst.quantize.algebra import between, concat, lookup, matmul, maximum, reshape, take
from jst.quantize.lowering.compare import arg_max, greater, minimum
from jst.quantize.lowering.layout import largest
from jst.quantize.lowering.operators.classical import as_rows, both_classes, labels_of, transformed
from jst.quantize.lowering.origins import Compared, Monotone
from jst.quantize.lowering.registry import ML, Node, lowers
from jst.quantize.real import UnsupportedError, Value, lift
from jst.tensors import Array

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


Vote = tuple[Hashable, int, float]
"""A leaf, a target, and what the one adds to the other."""

_TIE = 2.0**-24
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


@lowers("TreeEnsembleRegressor", domain=ML)
def _regressor(
    x: Value,
    *,
    node: Node,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **lists: Any,
) -> Value:
    roots, branches = _read_nodes(lists)
    votes = _read_votes(lists, "target")
    if n_targets == 1:
        # ONNX Runtime then counts a leaf's first vote only, which skl2onnx relies on.
        votes = list({vote[0]: vote for vote in reversed(votes)}.values())
    base = lift(np.array(_floats(lists, "base_values") or [0]))
    forest = _features(x, node), roots, branches
    if n_targets > 1 and np.any(base.constant) and not _always_voted(lists, votes, n_targets):
        # ONNX Runtime gives 0 for a target without a vote, not its base value.
        ones = [(leaf, target, 1.0) for leaf, target, _ in votes]
        base = base * _scores(*forest, ones, n_targets, "MAX")
    scores = _scores(*forest, votes, n_targets, aggregate_function)
    return transformed(scores + base, post_transform)


@lowers("TreeEnsembleClassifier", domain=ML)
def _classifier(
    x: Value,
    *,
    node: Node,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> tuple[Value, Value]:
    labels = classlabels_int64s or classlabels_strings
    count = len(labels)
    votes, base = _read_votes(lists, "class"), _floats(lists, "base_values") or [0]
    scores = _scores(_features(x, node), *_read_nodes(lists), votes, count)
    voted = {target for _, target, _ in votes}
    single = count == 2 and voted == {0} and len(base) == 1
    # With votes for both of two classes, ONNX Runtime gives 1 if the second's score is positive.
    agreed = _opposed(votes) and list(classlabels_int64s) in ([], [0, 1])
    if count == 2 and not single and (any(base) or (node.needs(0) and not agreed)):
        raise UnsupportedError(
            "runtimes disagree on two classes unless only the first gets votes, or their votes "
            "are opposite and their labels are words or 0 and 1"
        )
    if single:
        score = take(scores, [0], 1) + base[0]
        centred = any(weight < 0 for _, _, weight in votes)
        winner = greater(score, 0 if centred else _half(votes))
        outputs = both_classes(score, post_transform, centred=centred)
    else:
        scores = scores + np.array(base)
        winner, outputs = arg_max(scores, 1), transformed(scores, post_transform)
    return labels_of(winner, labels, node), outputs


@lowers("TreeEnsemble", domain=ML)
def _ensemble(
    x: Value,
    *,
    node: Node,
    tree_roots: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **lists: Any,
) -> Value:
    leaves = [(1, n) for n in range(len(leaf_targetids))]
    votes = list(zip(leaves, leaf_targetids, leaf_weights.tolist(), strict=True))
    roots, branches = [(0, root) for root in tree_roots], _read_branches(lists)
    aggregate = _AGGREGATES[aggregate_function]
    scores = _scores(_features(x, node), roots, branches, votes, n_targets, aggregate)
    return transformed(scores, _POST_TRANSFORMS[post_transform])


def _always_voted(lists: Mapping[str, Any], votes: Sequence[Vote], targets: int) -> bool:
    """Whether each target has a tree in which every leaf votes for it."""
    leaves: dict[int, list[Hashable]] = {}
    nodes = zip(lists["nodes_treeids"], lists["nodes_nodeids"], lists["nodes_modes"], strict=True)
    for tree, number, mode in nodes:
        if mode == "LEAF":
            leaves.setdefault(tree, []).append((tree, number))
    cast = {(leaf, target) for leaf, target, _ in votes}
    return all(
        any(all((leaf, target) in cast for leaf in tree) for tree in leaves.values())
        for target in range(targets)
    )


def _opposed(votes: Sequence[Vote]) -> bool:
    """Whether each leaf's votes add up to zero."""
    sums: dict[Hashable, float] = {}
    for leaf, _, weight in votes:
        sums[leaf] = sums.get(leaf, 0) + weight
    return not any(sums.values())


def _half(votes: Sequence[Vote]) -> float:
    """½, nudged so that a tie of a forest's full votes falls as their float32 sum does."""
    full = max(weight for _, _, weight in votes)
    count = round(0.5 / full) if full > _TIE else 0
    if abs(count * full - 0.5) > _TIE or count * full == 0.5:
        return 0.5
    return 0.5 - _TIE if np.cumsum(np.full(count, full, np.float32))[-1] > 0.5 else 0.5 + _TIE


def _features(x: Value, node: Node) -> Compared:
    """The rows that the trees read. Integers meet the thresholds as float32."""
    rows = node.compared(0, as_rows(x))
    if not node.input_type().is_integer():
        return rows
    return Compared(rows.value, Monotone(rows.origin, 64, lambda v: v.astype(np.float32)))


def _scores(
    x: Compared,
    roots: Sequence[Hashable],
    branches: Mapping[Hashable, Branch],
    votes: Sequence[Vote],
    targets: int,
    aggregate: str = "SUM",
) -> Value:
    if aggregate not in _AGGREGATES:
        raise UnsupportedError(f"the aggregate function {aggregate} is not supported")
    leaves, reached = reach(x, roots, branches)
    columns: dict[Hashable, list[int]] = {}
    for column, leaf in enumerate(leaves):
        columns.setdefault(leaf, []).append(column)
    cast = [(c, target, weight) for leaf, target, weight in votes for c in columns.get(leaf, ())]
    if aggregate in ("MIN", "MAX"):
        sign = 1 if aggregate == "MAX" else -1
        ballots = ([(c, sign * w) for c, t, w in cast if t == target] for target in range(targets))
        return concat([_largest_vote(reached, ballot) for ballot in ballots], 1) * sign
    weights = np.zeros((len(leaves), targets))
    for column, target, weight in cast:
        weights[column, target] += weight
    return matmul(reached, weights / (len(roots) if aggregate == "AVERAGE" else 1))


def _largest_vote(reached: Value, votes: Sequence[tuple[int, float]]) -> Value:
    """The largest weight among the columns that are 1, or 0 if there is none."""
    if not votes:
        return lift(np.zeros((reached.shape[0], 1)))
    table, ranks = np.unique([weight for _, weight in votes], return_inverse=True)
    best = largest(take(reached, [column for column, _ in votes], 1) * (ranks + 1), [1])
    return lookup(minimum(maximum(best, 0), len(table)), np.append(0, table))


def _read_nodes(lists: Mapping[str, Any]) -> tuple[list[Hashable], dict[Hashable, Branch]]:
    """The first node of each tree, and the inner nodes, by tree and node number."""
    names = ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
    columns = [lists[f"nodes_{name}"] for name in names]
    roots: dict[int, Hashable] = {}
    branches: dict[Hashable, Branch] = {}
    rows = zip(*columns, _floats(lists, "nodes_values"), _missing(lists), strict=True)
    for tree, number, mode, feature, yes, no, threshold, missing in rows:
        roots.setdefault(tree, (tree, number))
        if mode != "LEAF":
            test = (mode.removeprefix("BRANCH_"), feature, threshold, missing)
            branches[tree, number] = Branch.of(*test, (tree, yes), (tree, no))
    return list(roots.values()), branches


def _read_branches(lists: Mapping[str, Any]) -> dict[Hashable, Branch]:
    """TreeEnsemble's nodes. A test of membership is a chain of equalities with one `yes`."""
    yeses, noes = (
        zip(lists[f"nodes_{side}leafs"], lists[f"nodes_{side}nodeids"], strict=True)
        for side in ("true", "false")
    )
    tests = (lists["nodes_modes"], lists["nodes_featureids"], _floats(lists, "nodes_splits"))
    members = iter(_floats(lists, "membership_values"))
    branches: dict[Hashable, Branch] = {}
    for n, row in enumerate(zip(*tests, _missing(lists), yeses, noes, strict=True)):
        mode, feature, threshold, missing, yes, no = row
        if _MODES[mode] != "MEMBER":
            branches[0, n] = Branch.of(_MODES[mode], feature, threshold, missing, yes, no)
            continue
        values = list(takewhile(lambda value: not math.isnan(value), members)) or [math.inf]
        chain = [(0, n), *((0, n, link) for link in range(1, len(values))), no]
        for value, (here, following) in zip(values, pairwise(chain), strict=True):
            branches[here] = Branch.of("EQ", feature, value, missing, yes, following)
    return branches


def _missing(lists: Mapping[str, Any]) -> list[int]:
    """For each node, whether NaN takes its true branch. The list may stop short."""
    given, count = list(lists.get("nodes_missing_value_tracks_true", ())), len(lists["nodes_modes"])
    return (given + [0] * count)[:count]


def _read_votes(lists: Mapping[str, Any], prefix: str) -> list[Vote]:
    leaves = zip(lists[f"{prefix}_treeids"], lists[f"{prefix}_nodeids"], strict=True)
    weights = _floats(lists, f"{prefix}_weights")
    return list(zip(leaves, lists[f"{prefix}_ids"], weights, strict=True))


def _floats(lists: Mapping[str, Any], name: str) -> list[float]:
    """An attribute that may come as a list or as a tensor."""
    return list(np.ravel(lists.get(f"{name}_as_tensor", lists.get(name, ()))).tolist())
