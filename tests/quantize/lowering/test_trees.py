"""Every mode and aggregate of tree ensembles, with missing values and shared children."""

import itertools

import numpy as np
import onnx
import pytest

from jst.errors import DataError
from tests.quantize.lowering.helpers import agrees_on_all, build, floats, lowered_outputs, problems
from tests.quantize.lowering.test_classical import ROWS, forest, node
from tests.quantize.lowering.test_encoders import model_of
from tests.quantize.lowering.test_thresholds import neighbours

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def lists(nodes, votes, prefix="target"):
    """Attributes from rows (tree, id, mode, feature, value, yes, no, missing) and votes."""
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


def leaf(tree, number):
    return (tree, number, "LEAF", 0, 0.0, 0, 0, 0)


def stumps(tests):
    return [
        row
        for tree, (mode, feature, value, missing) in enumerate(tests)
        for row in ((tree, 0, mode, feature, value, 1, 2, missing), leaf(tree, 1), leaf(tree, 2))
    ]


def agrees_on_rows(op, x, version=3, **attributes):
    model = model_of(op, x, version, **attributes)
    return agrees_on_all(model, [{"x": x}], [{"x": x[::-1].copy()}])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_mode_at_its_threshold_and_when_missing(dtype):
    limits = floats(1e-6, -2e9).tolist()
    tests = [
        (f"BRANCH_{mode}", feature, limits[feature], missing)
        for mode, feature, missing in itertools.product(MODES, (0, 1), (0, 1))
    ]
    votes = [(tree, side, tree, 2.0 - side) for tree in range(len(tests)) for side in (1, 2)]
    x = np.vstack([neighbours([*limits, 0], dtype), np.full((1, 3), np.nan, dtype)])
    agrees_on_rows("TreeEnsembleRegressor", x, n_targets=len(tests), **lists(stumps(tests), votes))


@pytest.mark.parametrize("aggregate", ["MIN", "MAX"])
def test_the_least_and_greatest_vote(aggregate):
    trees = forest("target", [0, 2]) | {"n_targets": 3, "base_values": [1.0, 2.0, 0.0]}
    agrees_on_rows("TreeEnsembleRegressor", ROWS["x"], aggregate_function=aggregate, **trees)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_a_target_without_a_vote_gets_no_base_value(aggregate):
    trees = lists(stumps([("BRANCH_LT", 0, 0.0, 0)]), [(0, 1, 0, 1.0), (0, 2, 1, 2.0)])
    trees |= {"n_targets": 3, "base_values": [10.0, 20.0, 30.0]}
    x = floats([-1], [1])
    agrees_on_rows("TreeEnsembleRegressor", x, aggregate_function=aggregate, **trees)


def classifier(votes, classes=3, **more):
    trees = lists(stumps([("BRANCH_LT", 0, 0.0, 0)]), votes, "class") | more
    return node("y, z", "TreeEnsembleClassifier", classlabels_int64s=[*range(classes)], **trees)


@pytest.mark.parametrize("base", [{}, {"base_values": [0.0, 0.0, 0.0]}])
@pytest.mark.parametrize("first", [[(0, 1, 0, 1.0)], [(0, 1, 2, 0.0)], [(0, 1, 1, -3.0)]])
def test_a_class_without_a_vote_wins_only_by_a_base_value(first, base):
    sample = {"x": floats([-1], [1])}
    body = classifier([*first, (0, 2, 1, -1.0), (0, 2, 2, -2.0)], **base)
    agrees_on_all(build(body, sample, outputs="y z"), [sample], [sample])


@pytest.mark.parametrize(
    "body",
    [
        classifier([(0, 1, 0, -1.0), (0, 1, 1, 2.0)]),
        classifier([(0, 1, 0, -1.0), (0, 1, 1, 1.0)], 2),
        classifier([(0, 1, 0, -1.0)], 2, base_values=[0.5]),
    ],
    ids=["three classes", "two classes", "one score"],
)
def test_a_row_without_any_vote_is_an_error(body):
    sample = {"x": floats([-1])}
    model = build(body, sample, outputs="y z")
    agrees_on_all(model, [sample], [sample])
    with pytest.raises(DataError):
        lowered_outputs(model, {"x": floats([1])})


@pytest.mark.parametrize(("classes", "base"), [(3, [1.0]), (2, [0.0, 0.0])])
def test_base_values_that_the_runtime_reads_otherwise_are_refused(classes, base):
    votes = [(0, side, target, 1.0 - 2 * target) for side in (1, 2) for target in (0, 1)]
    (problem,) = problems(classifier(votes, classes, base_values=base), ROWS, outputs="y z")
    assert "base values" in problem.reason


def test_a_single_target_takes_a_leafs_first_vote():
    votes = [(0, side, 0, 3.0 * side) for side in (1, 1, 2, 2)]
    trees = lists(stumps([("BRANCH_LT", 0, 0.0, 0)]), votes)
    agrees_on_rows("TreeEnsembleRegressor", ROWS["x"], n_targets=1, **trees)


def test_categories_that_share_a_child():
    chain = [
        (0, n, "BRANCH_EQ", 0, float(value), 3, n + 1 + (n == 2), 0)
        for n, value in enumerate([1, 4, 5])
    ]
    nodes = [*chain, (0, 3, "BRANCH_LEQ", 1, 0.5, 5, 6, 1), *(leaf(0, n) for n in (4, 5, 6))]
    x = np.float32(list(itertools.product([0, 1, 2, 4, 5, np.nan], [0, 1, np.nan])))
    votes = [(0, n, 0, n * 1.5) for n in (4, 5, 6)]
    agrees_on_rows("TreeEnsembleRegressor", x, n_targets=1, **lists(nodes, votes))


def test_a_deep_tree_keeps_its_intervals_small():
    forks = [(0, n, "BRANCH_GT", 0, float(n), n + 1, n + 101, 0) for n in range(100)]
    nodes, votes = [*forks, *(leaf(0, n) for n in range(100, 201))], range(100, 201)
    trees = lists(nodes, [(0, n, 0, n / 3) for n in votes])
    agrees_on_rows("TreeEnsembleRegressor", floats([-1], [50], [99], [200]), n_targets=1, **trees)


def test_a_cycle_is_refused():
    nodes = [(0, 0, "BRANCH_LT", 0, 0.0, 1, 2, 0), (0, 1, "BRANCH_LT", 0, 0.0, 0, 2, 0), leaf(0, 2)]
    body = node("y", "TreeEnsembleRegressor", n_targets=1, **lists(nodes, [(0, 2, 0, 1.0)]))
    assert ["trees" in problem.reason for problem in problems(body, ROWS)] == [True]


@pytest.mark.parametrize("count", [2, 6, 10, 20, 30, 50])
def test_a_forest_breaks_a_tie_of_votes_as_floats_do(count):
    tests = [("BRANCH_GT", 0, float(tree), 0) for tree in range(count)]
    votes = [(tree, side, 0, (2 - side) / count) for tree in range(count) for side in (1, 2)]
    trees = lists(stumps(tests), votes, "class")
    sample = {"x": floats([count / 2 - 1], [count / 2], [count / 2 + 1])}
    body = node("y, z", "TreeEnsembleClassifier", classlabels_strings=["no", "yes"], **trees)
    agrees_on_all(build(body, sample, outputs="y z"), [sample], [sample])


@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble_with_sets(aggregate):
    def tensor(values, dtype=np.float32):
        return onnx.numpy_helper.from_array(np.array(values, dtype))

    agrees_on_rows(
        "TreeEnsemble",
        np.float32(list(itertools.product([0, 1.2, 3.7, 8, np.nan], [0, 2, np.nan]))),
        5,
        n_targets=1,
        aggregate_function=aggregate,
        tree_roots=[0, 2],
        nodes_modes=tensor([6, 0, 6], np.uint8),
        nodes_featureids=[0, 1, 1],
        nodes_splits=tensor([0, 1, 0]),
        nodes_missing_value_tracks_true=[1, 0, 0],
        nodes_trueleafs=[0, 1, 1],
        nodes_truenodeids=[1, 0, 3],
        nodes_falseleafs=[1, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        membership_values=tensor([1.2, 3.7, 9, np.nan, 2, np.nan]),
        leaf_targetids=[0] * 5,
        leaf_weights=tensor([1.5, -2, 4, 0.25, 3]),
    )
