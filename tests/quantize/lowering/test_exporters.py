"""Pipelines as skl2onnx, onnxmltools and CatBoost export them, on rows unseen in calibration."""

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from tests.quantize.lowering.helpers import agrees_on_all
from tests.versions import wrong_in_old_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT, TRAINED = 170, 150
_random = np.random.default_rng(0)
X = np.float32(_random.normal([6e4, 0.03, 0], [3e4, 0.01, 1], (COUNT, 3)))
X[:, 2] = _random.integers(0, 6, COUNT)
SCORE = (X[:, 0] - 6e4) / 3e4 - (X[:, 1] - 0.03) * 80 + np.isin(X[:, 2], [1, 4])
WORDS = np.array(["decline", "review", "approve"])[np.digitize(SCORE, [-0.3, 0.8])]
HOLES = np.where(_random.random(X.shape) < 0.1, np.nan, X)
HOMES = [*_random.choice(["own", "rent", ""], COUNT - 1), "boat"]
TABLE = pd.DataFrame({"income": HOLES[:, 0], "rate": X[:, 1], "kids": np.int64(X[:, 2])})
TABLE["home"] = np.array(HOMES, object)


def agrees_on_new_rows(model, columns):
    rows = [{name: x[i : i + 1] for name, x in columns.items()} for i in range(COUNT)]
    agrees_on_all(model, rows[TRAINED:], rows[:32])


ENCODERS = {
    "one-hot": lambda: preprocessing.OneHotEncoder(handle_unknown="ignore"),
    "ordinal": lambda: preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1
    ),
    "target": preprocessing.TargetEncoder,
}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("last", [linear_model.Ridge(), tree.DecisionTreeRegressor(max_depth=5)])
def test_a_table_of_mixed_columns(encoder, last):
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    parts = (
        (numbers, ["income", "rate"]),
        (ENCODERS[encoder](), ["home"]),
        ("passthrough", ["kids"]),
    )
    pipeline = make_pipeline(make_column_transformer(*parts), last)
    model = to_onnx(
        pipeline.fit(TABLE[:TRAINED], SCORE[:TRAINED]), TABLE[:1].astype({"home": object})
    )
    agrees_on_new_rows(model, {name: TABLE[[name]].to_numpy() for name in TABLE})


@pytest.mark.parametrize(
    ("estimator", "x"),
    [
        (ensemble.RandomForestClassifier(4, random_state=0), HOLES),
        pytest.param(
            ensemble.HistGradientBoostingClassifier(max_iter=3),
            HOLES,
            marks=wrong_in_old_onnx("refuses the booleans that skl2onnx gives for integers"),
        ),
        (ensemble.IsolationForest(n_estimators=2, max_samples=16, random_state=0), X),
        (make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()), X),
    ],
    ids=lambda each: type(each).__name__,
)
def test_scikit_learn_on_raw_columns(estimator, x):
    estimator.fit(x[:TRAINED], WORDS[:TRAINED])
    agrees_on_new_rows(to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}), {"X": x})


def test_xgboost_and_lightgbm():
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    types, x = {"initial_types": [("X", FloatTensorType([None, 3]))]}, HOLES[:TRAINED]
    boosted = xgboost.XGBRegressor(n_estimators=4, n_jobs=1).fit(x, SCORE[:TRAINED])
    agrees_on_new_rows(onnxmltools.convert_xgboost(boosted, **types), {"X": HOLES})
    sets = {
        "min_data_per_group": 3,
        "max_cat_to_onehot": 2,
        "min_child_samples": 5,
        "cat_smooth": 1,
    }
    light = lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1, **sets)
    light.fit(x, WORDS[:TRAINED], categorical_feature=[2])
    agrees_on_new_rows(onnxmltools.convert_lightgbm(light, **types), {"X": HOLES})


@pytest.mark.parametrize("labels", [np.int64(SCORE > 0), WORDS], ids=["two", "three"])
def test_catboost(labels, tmp_path):
    import catboost

    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    trained = catboost.CatBoostClassifier(4, depth=3, **quiet).fit(
        HOLES[:TRAINED], labels[:TRAINED]
    )
    trained.save_model(str(tmp_path / "m.onnx"), format="onnx")
    agrees_on_new_rows(onnx.load(tmp_path / "m.onnx"), {"features": HOLES})
