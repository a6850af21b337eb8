"""scikit-learn's estimators as skl2onnx exports them, on rows that calibration never saw."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    cluster,
    decomposition,
    discriminant_analysis,
    ensemble,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    preprocessing,
    svm,
)

from jst.int64.evaluate import evaluate
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import (
    agrees_on_all,
    assert_close,
    circuit_outputs,
    float_outputs,
    normal,
)

pytestmark = pytest.mark.filterwarnings("ignore")

REALS = normal(108, 3) * np.float32([1, 2, 0.5]) + np.float32([0, 1, 3])
COUNTS = np.random.default_rng(0).poisson(2, REALS.shape).clip(0, 4)
SCORE = REALS @ [1, 0.5, -2] + 5.5 + normal(108) / 2
TWO, THREE, FOUR = (np.digitize(SCORE, cuts) * 3 for cuts in ([0], [-0.7, 0.7], [-1, 0, 1]))
TRAINING, CALIBRATION, UNSEEN = slice(0, 48), slice(40, 100), slice(104, None)
KERNELS = ["linear", "poly", "rbf", "sigmoid"]


def check(estimator, target=None, rows=REALS, **options):
    """The export agrees with the int64 model and its circuit, on each unseen row."""
    estimator.fit(rows[TRAINING], None if target is None else target[TRAINING])
    options |= (
        {"zipmap": False} if hasattr(estimator, "predict_proba") and target is not None else {}
    )
    model = to_onnx(estimator, rows[:1], options=options or None, target_opset=18)
    graph = quantize_graph(model, rows[CALIBRATION]).graph
    unseen = [{"X": row} for row in rows[UNSEEN, None]]
    actual = stacked([circuit_outputs(graph, sample) for sample in unseen])
    assert_close(actual, stacked([float_outputs(model, sample) for sample in unseen]))


def stacked(outputs):
    return {name: np.stack([each[name] for each in outputs]) for name in outputs[0]}


@pytest.mark.parametrize("kernel", KERNELS)
def test_support_vector_kernels(kernel):
    check(svm.SVC(kernel=kernel, decision_function_shape="ovo"), THREE, zipmap=False)
    check(svm.SVR(kernel=kernel), SCORE)


@pytest.mark.parametrize(
    "target", [TWO, THREE, pytest.param(FOUR, marks=pytest.mark.slow)], ids=["2", "3", "4"]
)
def test_support_vector_probabilities(target):
    check(svm.SVC(probability=True, random_state=0), target)


def test_one_class_and_two_class_machines():
    check(svm.OneClassSVM())
    check(svm.NuSVC(), TWO, zipmap=False)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"weights": "distance"}, {}),
        ({"p": 1}, {}),
        ({"metric": "cosine"}, {}),
        ({}, {"optim": "cdist"}),
    ],
    ids=str,
)
def test_nearest_neighbours(settings, options):
    check(neighbors.KNeighborsClassifier(3, **settings), THREE, **options)
    check(neighbors.KNeighborsRegressor(3, **settings), SCORE, **options)


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (naive_bayes.GaussianNB(), REALS),
        (naive_bayes.BernoulliNB(), REALS),
        (naive_bayes.MultinomialNB(), COUNTS.astype("f")),
        (naive_bayes.ComplementNB(), COUNTS.astype("f")),
        (naive_bayes.CategoricalNB(), COUNTS),
    ],
)
def test_naive_bayes(estimator, rows):
    check(estimator, THREE, rows)


MEMBERS = [("linear", linear_model.LogisticRegression()), ("bayes", naive_bayes.GaussianNB())]


@pytest.mark.parametrize(
    "estimator",
    [
        calibration.CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2),
        ensemble.VotingClassifier(MEMBERS, voting="soft", flatten_transform=False),
        ensemble.StackingClassifier(MEMBERS, cv=2),
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        discriminant_analysis.LinearDiscriminantAnalysis(),
        discriminant_analysis.QuadraticDiscriminantAnalysis(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_classifiers(estimator):
    check(estimator, THREE)


@pytest.mark.parametrize(
    "estimator",
    [
        decomposition.PCA(2, whiten=True),
        preprocessing.PolynomialFeatures(2),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.RobustScaler(),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=8),
        preprocessing.KBinsDiscretizer(3, encode="ordinal"),
        cluster.KMeans(3, random_state=0),
        mixture.GaussianMixture(2, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_transformers_and_clusters(estimator):
    check(estimator)


def test_generalized_linear_model():
    check(linear_model.PoissonRegressor(), np.exp(SCORE / 3))


def samples(rows):
    return [{"X": row} for row in rows[:, None]]


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_gradient_descent_with_scores_that_saturate_floats(size):
    rows = normal(160, 3) * np.float32(size)
    estimator = linear_model.SGDClassifier(loss="log_loss", random_state=0)
    model = to_onnx(estimator.fit(rows[:108], normal(108, seed=1).round().clip(-1, 1)), rows[:1])
    agrees_on_all(model, samples(rows[40:]), rows[:40])


def test_imputing_from_neighbours():
    rows = np.where(np.random.default_rng(1).random(REALS.shape) < 0.3, np.nan, REALS)
    rows = rows[~np.isnan(rows).all(1)]
    imputer = impute.KNNImputer(n_neighbors=3).fit(rows[:16])
    model = to_onnx(imputer, rows[:1], target_opset=18)
    graph = agrees_on_all(model, samples(rows[60:]), rows[16:60])
    empty = np.full((1, 3), np.nan, np.float32)  # The export itself fails on such a row.
    assert_close(circuit_outputs(graph, {"X": empty}), {"variable": imputer.transform(empty)})


def test_a_small_linear_model_gives_the_right_label_near_its_boundary():
    estimator = discriminant_analysis.LinearDiscriminantAnalysis().fit(REALS, TWO)
    model = to_onnx(estimator, REALS[:1], options={"zipmap": False})
    graph = quantize_graph(model, REALS[:64]).graph
    (weights,), scores = estimator.coef_, estimator.decision_function(REALS)
    margins = np.resize([1e-4, -1e-4], len(REALS)) * np.abs(scores).max()
    near = np.float32(REALS - np.outer(scores - margins, weights / (weights @ weights)))
    labels = [evaluate(graph, sample)["label"].item() for sample in samples(near)]
    assert labels == estimator.predict(near).tolist()
