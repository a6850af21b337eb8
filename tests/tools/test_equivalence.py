import math

import ml_dtypes
import numpy as np
import pytest

from jst import ModelError
from jst.graph.io import load_model
from jst.graph.reference import ReferenceSession, open_session
from tests.tools.autocast.helpers import build, compare_models, uniform

SCALED = "(float[N,3] x) => (float[N,3] y, bool[N,3] b) { y = Mul(x, w) b = Less(x, t) }"


def test_error_and_exact_outputs_are_measured():
    original = build(SCALED, w=1, t=0)
    same = compare_models(original, original)
    assert (same.error, same.labels_match) == (0, True)
    changed = compare_models(original, build(SCALED, w=1.25, t=0.5), np.float32([[1, 0.25, -2]]))
    assert (changed.error, changed.label_agreement) == (0.25, {"b": 2 / 3})
    assert not changed.labels_match


def test_an_invalid_result_or_a_lost_output_is_an_error():
    original = build(SCALED, w=1, t=0)
    with pytest.raises(ModelError, match="not valid"):
        compare_models(original, build(SCALED, w=np.int64(1), t=0))
    with pytest.raises(ModelError, match="lost the output 'b'"):
        compare_models(original, build("(float[N,3] x) => (float[N,3] y) { y = Neg(x) }"))


def test_nan_matches_only_nan():
    root, negation = (
        build(f"(float[9] x) => (float[9] y) {{ y = {op}(x) }}") for op in ("Sqrt", "Neg")
    )
    assert compare_models(root, root).error == 0
    assert compare_models(root, negation).error == compare_models(negation, root).error == math.inf


def test_random_samples_reach_where_the_model_gives_numbers():
    total = "(float[64] x) => (float[1] y) { r = Acosh(x) s = ReduceSum(r) y = Mul(s, w) }"
    assert compare_models(build(total, w=1), build(total, w=1.5)).error == pytest.approx(0.5)


def test_an_output_that_is_always_nan_checks_nothing():
    model = build("(float[4] x) => (float[4] y) { d = Sub(x, w) y = Sqrt(d) }", w=100)
    with pytest.raises(ModelError, match="'y' is all NaN"):
        compare_models(model, model)
    assert compare_models(model, model, np.float32([[1, 2, 3, 104]])).error == 0


def test_bf16_rounds_after_each_node_and_sums_in_float32():
    body = "(bfloat16[1000] x) => (bfloat16[1] y) { a = Mul(x, x) b = Sin(a) y = ReduceSum(b) }"
    x = uniform(1000).astype(ml_dtypes.bfloat16)
    expected = np.sin(x * x).astype(np.float32).sum().astype(ml_dtypes.bfloat16)
    assert open_session(load_model(build(body, 22)), ["cpu"]).run({"x": x})["y"] == expected


def test_the_reference_evaluator_runs_what_onnx_runtime_cannot():
    body = "(bfloat16[2] x, int8[2] i) => (bfloat16[2] y, int16[2] z)"
    body += " { y = Mul(x, w) s = Cast<to=5>(i) z = Relu(s) }"
    model = load_model(build(body, 22, w=np.array([2], ml_dtypes.bfloat16)))
    session = open_session(model, ["cpu"])
    assert isinstance(session, ReferenceSession)
    outputs = session.run({"x": np.array([1.5, -3], ml_dtypes.bfloat16), "i": np.int8([-1, 2])})
    assert outputs["y"].tolist() == [3, -6] and outputs["z"].tolist() == [0, 2]
