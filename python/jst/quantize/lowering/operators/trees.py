"""Tree ensembles (ai.onnx.ml)."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jst.quantize.algebra import matmul, take
from jst.quantize.lowering.compare import arg_max, greater
from jst.quantize.lowering.forest import Branch, reach
from jst.quantize.lowering.registry import ML, Node, lowers
from jst.quantize.lowering.scores import as_rows, both_classes, labels_of, transformed
from jst.quantize.real import UnsupportedError, Value
from jst.tensors import Array

Vote = tuple[Hashable, int, float]
"""A leaf, a target, and what the one adds to the other."""

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


@lowers("TreeEnsembleRegressor", domain=ML, note="summed or averaged")
def _regressor(
    x: Value,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **lists: Any,
) -> Value:
    roots, branches = _read_nodes(lists)
    sums = _scores(x, roots, branches, _read_votes(lists, "target"), n_targets)
    scores = sums / _divisor(aggregate_function, len(roots))
    return transformed(scores + np.array(_floats(lists, "base_values") or [0]), post_transform)


@lowers("TreeEnsembleClassifier", domain=ML, note="integer labels")
def _classifier(
    x: Value,
    *,
    node: Node,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> tuple[Value, Value]:
    count = len(classlabels_int64s or classlabels_strings)
    votes, base = _read_votes(lists, "class"), _floats(lists, "base_values") or [0]
    scores = _scores(x, *_read_nodes(lists), votes, count)
    voted = {target for _, target, _ in votes}
    single = count == 2 and voted == {0} and len(base) == 1
    if count == 2 and not single and (any(base) or node.needs(0)):
        raise UnsupportedError("runtimes disagree on two classes unless only the first gets votes")
    if single:
        score = take(scores, [0], 1) + base[0]
        centred = any(weight < 0 for _, _, weight in votes)
        winner = greater(score, 0 if centred else 0.5)
        outputs = both_classes(score, post_transform, centred=centred)
    else:
        scores = scores + np.array(base)
        winner, outputs = arg_max(scores, 1), transformed(scores, post_transform)
    return labels_of(winner, classlabels_int64s, node), outputs


@lowers("TreeEnsemble", domain=ML, note="summed or averaged, without set membership")
def _ensemble(
    x: Value,
    *,
    tree_roots: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **lists: Any,
) -> Value:
    modes = [_MODES[mode] for mode in lists["nodes_modes"]]
    yes, no = (
        list(zip(lists[f"nodes_{side}leafs"], lists[f"nodes_{side}nodeids"], strict=True))
        for side in ("true", "false")
    )
    rows = zip(
        modes, lists["nodes_featureids"], lists["nodes_splits"].tolist(), yes, no, strict=True
    )
    branches: dict[Hashable, Branch] = {(0, n): Branch.of(*row) for n, row in enumerate(rows)}
    leaves = [(1, n) for n in range(len(leaf_targetids))]
    votes = zip(leaves, leaf_targetids, leaf_weights.tolist(), strict=True)
    sums = _scores(x, [(0, root) for root in tree_roots], branches, votes, n_targets)
    scores = sums / _divisor(_AGGREGATES[aggregate_function], len(tree_roots))
    return transformed(scores, _POST_TRANSFORMS[post_transform])


def _scores(
    x: Value,
    roots: Iterable[Hashable],
    branches: Mapping[Hashable, Branch],
    votes: Iterable[Vote],
    targets: int,
) -> Value:
    leaves, reached = reach(as_rows(x), roots, branches)
    rows = {leaf: index for index, leaf in enumerate(leaves)}
    weights = np.zeros((len(leaves), targets))
    for leaf, target, weight in votes:
        if leaf in rows:
            weights[rows[leaf], target] += weight
    return matmul(reached, weights[[rows[leaf] for leaf in leaves]])


def _divisor(aggregate: str, trees: int) -> int:
    if aggregate not in ("SUM", "AVERAGE"):
        raise UnsupportedError(f"the aggregate function {aggregate} is not supported")
    return trees if aggregate == "AVERAGE" else 1


def _read_nodes(lists: Mapping[str, Any]) -> tuple[list[Hashable], dict[Hashable, Branch]]:
    """The first node of each tree, and the inner nodes, by tree and node number."""
    names = ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
    columns = [lists[f"nodes_{name}"] for name in names]
    roots: dict[int, Hashable] = {}
    branches: dict[Hashable, Branch] = {}
    for *row, threshold in zip(*columns, _floats(lists, "nodes_values"), strict=True):
        tree, number, mode, feature, yes, no = row
        roots.setdefault(tree, (tree, number))
        if mode != "LEAF":
            test = (mode.removeprefix("BRANCH_"), feature, threshold)
            branches[tree, number] = Branch.of(*test, (tree, yes), (tree, no))
    return list(roots.values()), branches


def _read_votes(lists: Mapping[str, Any], prefix: str) -> list[Vote]:
    leaves = zip(lists[f"{prefix}_treeids"], lists[f"{prefix}_nodeids"], strict=True)
    weights = _floats(lists, f"{prefix}_weights")
    return list(zip(leaves, lists[f"{prefix}_ids"], weights, strict=True))


def _floats(lists: Mapping[str, Any], name: str) -> list[float]:
    """An attribute that may come as a list or as a tensor."""
    return list(np.ravel(lists.get(f"{name}_as_tensor", lists.get(name, ()))).tolist())
