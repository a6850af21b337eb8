"""Comparisons of inputs fall as in floats, to the last bit. Computed values have a band."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jst
from jst.cli.quantize import describe
from jst.errors import DataError
from jst.int64.evaluate import evaluate
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import (
    agrees_on_all,
    build,
    circuit_outputs,
    float_outputs,
    floats,
    normal,
)
from tests.refusals import out_of_range

LIMITS = [0.0, 1e-35, -1e-6, 0.1, 1.0, -73_500.25, 3e9]
COMPARISONS = ["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"]


def neighbours(values, dtype=np.float32, reach=2):
    """Rows of these values, and of the floats just below and above them."""
    rows = [np.array(values, dtype)]
    for _ in range(reach):
        rows = [np.nextafter(rows[0], -np.inf), *rows, np.nextafter(rows[-1], np.inf)]
    return np.stack(rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", COMPARISONS)
def test_a_threshold_and_its_neighbours(op, dtype):
    sample, limits = {"x": neighbours(LIMITS, dtype)}, np.array(LIMITS, dtype)
    model = build(f"y = {op}(x, t) z = {op}(t, x)", sample, outputs="y z", t=limits)
    agrees_on_all(model, [sample, {"x": -sample["x"]}], [{"x": np.ones_like(sample["x"])}])


STEPS = {
    "Scaler": "s = ai.onnx.ml.Scaler<offset=[{a}], scale=[{b}]>(x)",
    "standardized": "c = Sub(x, a) s = Div(c, b)",
    "mirrored": "c = Mul(b, x) d = Sub(a, c) s = Neg(d)",
    "through doubles": "c = Cast<to=11>(x) e = Cast<to=11>(b) d = Mul(c, e) s = Cast<to=1>(d)",
    "moved": "c = Add(x, a) d = Concat<axis=1>(c, x) e = Transpose(d) s = Mul(e, b)",
}
NUMBERS = st.floats(2.0**-20, 2.0**30, width=32) | st.floats(-(2.0**30), -(2.0**-20), width=32)


@pytest.mark.parametrize("steps", STEPS)
@settings(max_examples=6)
@given(NUMBERS, NUMBERS, NUMBERS)
def test_monotone_steps_are_folded_into_the_threshold(steps, a, b, x):
    sample, body = {"x": neighbours([x], reach=8)}, STEPS[steps].format(a=f"{a:.9e}", b=f"{b:.9e}")
    limit = float_outputs(build(body, sample, outputs="s", a=a, b=b), sample)["s"].flat[8]
    body += " y = Less(s, t) z = LessOrEqual(s, t) w = Equal(s, t)"
    model = build(body, sample, outputs="y z w", a=a, b=b, t=limit)
    assert "bands" not in agrees_on_all(model, [sample], [sample]).notes


@pytest.mark.parametrize(
    "step", ["Relu(x)", "Clip(x, a, b)", "Min(x, b)", "Floor(x)", "Round(x)", "Ceil(x)"]
)
def test_steps_with_flat_parts(step):
    sample = {"x": neighbours([-1, 0, 0.5, 1, 1.5, 2])[..., None]}
    body = f"s = {step} y = GreaterOrEqual(s, t) z = Greater(s, t)"
    model = build(body, sample, outputs="y z", a=0.0, b=1.0, t=floats(0, 1, 2))
    agrees_on_all(model, [sample], [sample])


def test_large_integers_are_compared_as_their_floats():
    sample = {"x": 2**30 + np.arange(-70, 70, 3)}
    model = build("f = Cast<to=1>(x) y = Less(f, t)", sample, t=2.0**30)
    agrees_on_all(model, [sample], [{"x": sample["x"] % 5}])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options", [{}, {"scale_exponent": 14}, {"scale_base": 10, "scale_exponent": 5}]
)
def test_an_input_that_is_compared_and_computed_with(dtype, options):
    limits = np.array([0.1, -2, 30], dtype)
    sample = {"x": neighbours(limits, dtype)}
    model = build("c = Greater(x, t) n = Neg(x) y = Where(c, x, n)", sample, t=limits)
    others = [{"x": normal(5, 3, seed=seed).astype(dtype) * limits} for seed in range(9)]
    graph = agrees_on_all(model, [sample, others[0]], others[1:], QuantizeOptions(**options))
    assert [port.encoding.ordinal for port in graph.inputs] == [np.dtype(dtype).itemsize * 8]
    with out_of_range(r"'x' holds -1e\+30 at \[0, 2\], outside its checked"):
        evaluate(graph, {"x": np.where(np.arange(3) == 2, -1e30, sample["x"])})


def test_arithmetic_sees_each_column_to_its_own_precision():
    sizes = np.float32(10.0 ** np.arange(-6, 10, 3))
    rows = [{"x": normal(1, 6, seed=seed) * sizes} for seed in range(40)]
    model = build("y = Mul(x, two) c = Less(x, two)", rows[0], outputs="y c", two=2.0)
    graph = quantize_graph(model, rows[1:]).graph
    error = circuit_outputs(graph, rows[0])["y"] - 2 * rows[0]["x"]
    assert (np.abs(error) < 0.02 * sizes).all()


def test_a_stated_range_holds_for_ordinals_too():
    model = build("y = Less(x, t)", {"x": floats(0)}, t=0.05)
    graph = quantize_graph(model, None, QuantizeOptions(input_range=(0, 0.1))).graph
    assert evaluate(graph, {"x": floats(0.1)})["y"] == 0
    with out_of_range(r"holds 0.2, outside its checked range \[0, 0.1\]"):
        evaluate(graph, {"x": floats(0.2)})


def test_nan_is_an_error_unless_the_model_handles_it_wherever_it_goes():
    body = """a, b = Split<axis=0, num_outputs=2>(x) n = IsNaN(a) f = Where(n, t, a)
        y = Add(f, b)"""
    rows = [{"x": floats(np.nan, 1)}, {"x": floats(-3, 2)}, {"x": floats(2, np.nan)}]
    model = build(body, rows[0], t=0.5)
    graph = agrees_on_all(model, rows[:2], rows[:2])
    with out_of_range(r"holds nan at \[1\], which the model does not take"):
        evaluate(graph, rows[2])
    with pytest.raises(DataError, match=r"missing \(NaN\) at \[1\]"):
        quantize_graph(model, rows)
    with pytest.raises(DataError, match="NaN"):
        quantize_graph(build("y = Less(x, t)", rows[0], t=0.5), rows)


def test_computed_values_fall_alike_outside_the_reported_band(tmp_path):
    sample = {"x": np.linspace(0.4, 0.7, 3001, dtype=np.float32)}
    model = build("s = Tanh(x) [gate] y = Greater(s, t)", sample, t=0.5)
    data = [{"x": np.roll(sample["x"], 1) * 1.01}]
    result = jst.quantize_model(model, tmp_path / "m.onnx", data=data)
    band = result.notes["bands"]["gate"]
    differs = jst.run_model(result.path, sample).reals["y"][0] != float_outputs(model, sample)["y"]
    assert 0 < band < 0.01
    assert not differs[np.abs(np.tanh(sample["x"]) - 0.5) > band].any()
    advice = jst.compare_model(model, result.path, data).advice
    assert f"±{band:g} at 'gate'" in advice[0]
    assert advice[0] in describe(result)
