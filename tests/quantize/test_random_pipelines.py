"""Random scikit-learn pipelines on awkward tables: each is right on new rows, or refuses them."""

import os
import warnings

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn import (
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

from jst import ModelError, OutOfRangeError
from jst.int64.evaluate import evaluate
from tests.quantize.helpers import faults, quantized
from tests.quantize.test_promise import across_the_range

SHAPES = {
    "normal": lambda random, count: random.normal(size=count),
    "skewed": lambda random, count: random.lognormal(0, 0.8, count),
    "far from zero": lambda random, count: random.normal(2000, 1, count),
    "rare": lambda random, count: 1.0 * (random.random(count) < 0.15),
}
SCALERS = {
    "none": preprocessing.FunctionTransformer,
    "standard": preprocessing.StandardScaler,
    "min-max": preprocessing.MinMaxScaler,
    "robust": preprocessing.RobustScaler,
}
ESTIMATORS = {
    "linear": linear_model.LinearRegression,
    "logistic": lambda: linear_model.LogisticRegression(max_iter=30),
    "network": lambda: neural_network.MLPClassifier((8,), max_iter=20, random_state=0),
    "naive Bayes": naive_bayes.GaussianNB,
    "tree": lambda: tree.DecisionTreeRegressor(max_depth=4, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(3, max_depth=3, random_state=0),
    "components": lambda: decomposition.PCA(2, whiten=True, svd_solver="full"),
    "neighbours": lambda: neighbors.KNeighborsRegressor(3, weights="distance"),
    "support vectors": lambda: make_pipeline(preprocessing.StandardScaler(), svm.SVR()),
}
TRAINING, UNSEEN = 40, 200


def table(columns, count, random):
    """Rows, and a signal that depends on every column alike."""
    plain = np.array([SHAPES[shape](random, count) for shape, _ in columns]).T
    signal = (plain - plain.mean(0)) / plain.std(0) @ random.normal(size=(len(columns), 2))
    sizes = 10.0 ** np.array([power for _, power in columns])
    return np.float32(plain / np.abs(plain).mean(0) * sizes), signal


def exported(steps, rows, signal):
    pipeline = make_pipeline(*steps)
    several = isinstance(steps[-1], linear_model.LinearRegression | tree.DecisionTreeRegressor)
    targets = signal * [1e6, 1e-3] if several else signal[:, 0]
    targets = 1 * (targets > np.median(targets)) if is_classifier(pipeline) else targets
    with warnings.catch_warnings(action="ignore"):
        pipeline.fit(rows, targets)
        return to_onnx(
            pipeline,
            initial_types=[("x", FloatTensorType([1, rows.shape[1]]))],
            final_types=[("y", FloatTensorType([1, 2]))] if several else None,
            options={"zipmap": False} if is_classifier(pipeline) else None,
            target_opset=18,
        )


def in_range(graph, row):
    try:
        evaluate(graph, {"x": row})
    except OutOfRangeError:
        return False
    return True


def clear_of_ties(steps, training, rows, band):
    """The rows whose third and fourth neighbours differ in squared distance by more than `band`."""
    *before, _ = steps
    known, asked = training, np.reshape(rows, (-1, training.shape[1]))
    for step in before if rows else ():
        known, asked = step.transform(known), step.transform(asked)
    squares = np.sort(np.square(np.float64(asked)[:, None] - known).sum(-1))
    return [row for row, x in zip(rows, squares, strict=True) if x[3] - x[2] > band + 1e-6 * x[3]]


def rows_checked(seed):
    """Quantize a random pipeline, and count the new rows that it gets right. None may be wrong."""
    random = np.random.default_rng(seed)
    shapes = random.choice(list(SHAPES), random.integers(2, 6))
    columns = [(shape, int(random.integers(-6, 10))) for shape in shapes]
    scaler, estimator = random.choice(list(SCALERS)), list(ESTIMATORS)[seed % len(ESTIMATORS)]
    count, outlier = random.choice([24, 80]), random.choice([1, 1, 30, 1000])
    missing = bool(random.integers(2))
    rows, signal = table(columns, TRAINING + count + UNSEEN, random)
    rows[random.random(rows.shape) < 0.1 * missing] = np.nan
    steps = [*[impute.SimpleImputer()] * missing, SCALERS[scaler](), ESTIMATORS[estimator]()]
    model = exported(steps, rows[:TRAINING], signal[:TRAINING])
    calibration, unseen = rows[TRAINING:-UNSEEN, None], rows[-UNSEEN:, None]
    calibration[3, 0, : random.choice([1, len(columns)])] *= outlier
    if constant := random.random() < 0.4:
        calibration[:, 0, -1] = np.nanmax(unseen[:, 0, -1])
    try:
        graph = quantized(model, calibration).graph
    except (ModelError, OutOfRangeError):
        # Unlike sizes alone are no excuse. But unscaled rows that tie in a large column differ
        # by a distance too small for int64.
        ties = (missing or constant) and (scaler, estimator) == ("none", "neighbours")
        assert outlier > 1 or ties or set(shapes) - {"normal", "skewed"}, seed
        return 0
    accepted = [row for row in unseen if in_range(graph, row)]
    assert constant or len(accepted) >= 0.8 * UNSEEN, seed
    far = across_the_range(graph, calibration, random, UNSEEN // 2)
    far = [row for row in far if in_range(graph, row)]
    if estimator == "neighbours":  # Neighbours that tie within the stated band may change places.
        (band,) = graph.notes["bands"].values()
        accepted, far = (clear_of_ties(steps, rows[:TRAINING], x, band) for x in (accepted, far))
    for checked in (accepted, [*accepted, *far]):
        assert not checked or not faults(model, graph, checked), seed
    return len(accepted) + len(far)


def test_no_error_is_silent():
    seeds = int(os.environ.get("JST_EXAMPLES", "27"))
    counts = [rows_checked(seed) for seed in range(seeds)]
    assert np.count_nonzero(counts) >= 0.8 * seeds and sum(counts) >= 150 * seeds
