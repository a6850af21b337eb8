"""Random scikit-learn pipelines on awkward tables: each is right on unseen rows, or says so."""

import logging
import os
import warnings
from unittest import mock

import numpy as np
from hypothesis import Phase, event, given, settings
from hypothesis import strategies as st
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


@settings(max_examples=int(os.environ.get("JST_EXAMPLES", "20")), phases=[Phase.generate])
@given(
    columns=st.lists(
        st.tuples(st.sampled_from(list(SHAPES)), st.integers(-6, 9)), min_size=2, max_size=5
    ),
    scaler=st.sampled_from(list(SCALERS)),
    estimator=st.sampled_from(list(ESTIMATORS)),
    count=st.sampled_from([24, 80]),
    outlier=st.sampled_from([1, 1, 30, 1000]),
    missing=st.booleans(),
    seed=st.integers(0, 999),
)
def test_no_error_is_silent(columns, scaler, estimator, count, outlier, missing, seed):
    random = np.random.default_rng(seed)
    rows, signal = table(columns, TRAINING + count + UNSEEN, random)
    rows[random.random(rows.shape) < 0.1 * missing] = np.nan
    steps = [*[impute.SimpleImputer()] * missing, SCALERS[scaler](), ESTIMATORS[estimator]()]
    model = exported(steps, rows[:TRAINING], signal[:TRAINING])
    calibration, unseen = rows[TRAINING:-UNSEEN, None], rows[-UNSEEN:, None]
    calibration[3, 0, : random.choice([1, len(columns)])] *= outlier

    with mock.patch.object(logging.getLogger("jst.quantize.verdict"), "warning") as warning:
        try:
            graph = quantized(model, calibration).graph
        except (ModelError, OutOfRangeError):
            graph = None
    said = [call.args[0] % call.args[1:] for call in warning.call_args_list]
    if graph is None or any("is an outlier" not in text for text in said):
        event("refused" if graph is None else "warned")
        # Unlike sizes alone are no excuse. But unscaled rows that tie in a large column differ
        # by a distance too small for one scale.
        ties = missing and (scaler, estimator) == ("none", "neighbours")
        assert outlier > 1 or ties or {shape for shape, _ in columns} - {"normal", "skewed"}
        return
    accepted = [row for row in unseen if in_range(graph, row)]
    assert len(accepted) >= 0.8 * UNSEEN
    assert not faults(model, graph, accepted)
