"""IsNaN and IsInf, which must see what the float model holds and not our stand-ins."""

import numpy as np
import pytest

from jst.errors import DataError, OutOfRangeError
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import agrees, build, circuit_outputs, floats, normal

LOWEST = float(np.finfo(np.float32).min)
OPEN = np.array([[1, 1, 0, 0], [1, 0, 1, 1], [0, 0, 0, 1]], bool)
CLOSED_ROW = OPEN & [[True], [True], [False]]
GUARDED = "p = Softmax(s) bad = IsNaN(p) y = Where(bad, zero, p)"
SEEN = [{"x": normal(3, 4, seed=n), "c": np.roll(OPEN, n, 0)} for n in range(1, 7)]


@pytest.mark.parametrize("low", [-np.inf, LOWEST, -1e9])
@pytest.mark.parametrize(
    "masking",
    [
        "s = Identity(x)",
        "s = Add(x, mask)",
        "s = Where(c, x, low)",
        "k = Where(c, zero, low) a = Add(x, k) s = Div(a, eight)",
        "k = Where(c, zero, low) t = Transpose(k) u = Transpose(t) a = Add(u, mask) s = Add(a, x)",
        "w = Where(c, x, low) s = Max(w, lowest)",
    ],
)
def test_guarded_softmax_with_a_closed_row_that_calibration_never_saw(masking, low):
    constants = {"mask": np.where(CLOSED_ROW, 0, low).astype("f"), "low": low, "lowest": LOWEST}
    sample = {"x": normal(3, 4), "c": CLOSED_ROW}
    agrees(f"{masking} {GUARDED}", sample, SEEN, outputs="y bad", zero=0.0, eight=8.0, **constants)


def test_nan_that_has_passed_through_other_nodes_is_a_named_error():
    body = "s = Where(c, x, low) p = Softmax(s) q = Mul(p, x) y = IsNaN(q)"
    graph = agrees(body, {"x": normal(3, 4), "c": OPEN}, SEEN, low=-np.inf)
    with pytest.raises(OutOfRangeError):
        circuit_outputs(graph, {"x": normal(3, 4), "c": CLOSED_ROW})


@pytest.mark.parametrize("low", [-np.inf, LOWEST])
@pytest.mark.parametrize("test", ["IsInf", "IsInf<detect_negative=0>", "IsInf<detect_positive=0>"])
def test_infinite_masks(test, low):
    sample = {"x": normal(3, 4), "c": CLOSED_ROW}
    agrees(
        f"s = Where(c, x, low) y = {test}(s) z = {test}(x)", sample, SEEN, outputs="y z", low=low
    )


@pytest.mark.parametrize(
    "body",
    [
        "c = Greater(x, zero) l = Log(x) y = Where(c, l, zero)",
        "c = Equal(x, zero) r = Reciprocal(x) t = Tanh(r) y = Where(c, zero, t)",
        "s = Sqrt(x) a = Add(s, x) c = IsNaN(a) y = Where(c, x, a)",
        "s = Sqrt(x) f = Floor(s) t = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(f) y = IsNaN(t)",
        "h = Asin(x) s = Sqrt(h) y = IsNaN(s)",
        "a = Abs(x) d = Div(x, a) y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0], "
        "replaced_value_float=nan>(d)",
    ],
)
def test_nan_that_the_model_discards(body):
    agrees(body, {"x": floats(-2, -0.5, 0, 0.3, 0.6, 3)}, zero=0.0)


@pytest.mark.parametrize("term", ["t = Div(x, x)", "l = Log(x) t = Mul(l, zero)"])
def test_nan_that_a_where_keeps_is_an_error(term):
    sample = {"x": floats(1, 3), "c": np.array([True, False])}
    graph = agrees(f"{term} u = Add(t, x) y = Where(c, u, zero)", sample, zero=0.0)
    with pytest.raises(OutOfRangeError):
        circuit_outputs(graph, sample | {"x": floats(0, 3)})


@pytest.mark.parametrize(
    "end", ["m = Mul(l, x) y = IsNaN(m)", "y = IsInf(l)", "c = Less(x, x) y = Where(c, x, l)"]
)
def test_infinity_that_is_kept_is_an_error_and_never_false(end):
    body, inside, outside = f"l = Log(x) {end}", floats(1, 3), floats(0, -1)
    graph = agrees(body, {"x": inside})
    with pytest.raises(OutOfRangeError):
        circuit_outputs(graph, {"x": outside})
    with pytest.raises(DataError, match="NaN or infinity"):
        quantize_graph(build(body, {"x": outside}), [{"x": outside}])
