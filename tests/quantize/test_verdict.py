"""What quantizing says of its own error, and that each remedy it names helps."""

import json
import re

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic
from typer.testing import CliRunner

import jst
from jst.cli import app
from jst.quantize.pipeline import quantize_graph
from tests.quantize.helpers import assert_right, error_on, faults, normal, parse, quantized, run
from tests.quantize.lowering.helpers import build, float_outputs
from tests.refusals import out_of_range

XS, NEW = normal(24, 1, 8), normal(200, 1, 8, seed=1)


def network(gains=1.0):
    return parse(
        "(float[1,8] x) => (float[1,3] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }",
        a=normal(8, 16, seed=1),
        b=normal(16, 3, seed=2) * gains,
    )


@pytest.mark.parametrize("cells", [np.s_[7], np.s_[7, 0, 2]], ids=["row", "cell"])
def test_an_outlier_spoils_no_other_sample_and_leaving_it_out_saves_bits(cells, caplog):
    model, xs = network(), XS.copy()
    xs[cells] = 1000 * np.sign(xs[cells])
    graph = quantized(model, xs).graph
    assert_right(model, graph, NEW)
    named = int(re.search(r"sample (\d+) .* is an outlier", caplog.text)[1])
    caplog.clear()
    without = quantized(model, np.delete(xs, named, axis=0)).graph
    assert named == 7 and not caplog.text
    assert without.notes["bits"] <= graph.notes["bits"] - 4


def test_an_outlier_beyond_all_bits_is_named_with_the_column_that_suffers():
    xs = XS.copy()
    xs[7] *= 1e15
    with pytest.raises(jst.ModelError, match=r"(?s)column \d of 'y'.*sample 7 .* is an outlier"):
        quantized(network(), xs)


def test_a_column_lost_to_one_scale_is_named_and_the_remedy_mends_it():
    model = network([1e3, 1e-6, 1e3])
    with pytest.raises(jst.ModelError, match=r"(?s)column 1 of 'y'.*--scale-exponent, or leave it"):
        quantized(model, XS, scale_exponent=16)
    assert not faults(model, quantized(model, XS).graph, NEW)


def test_the_tolerance_that_a_refusal_names_is_accepted():
    with pytest.raises(jst.ModelError, match="worst in column") as refusal:
        quantized(network(), XS, tolerance=1e-12)
    tolerance = float(re.search(r"--tolerance (\S+) would", refusal.value.remedy)[1])
    assert quantized(network(), XS, tolerance=tolerance).accuracy.error <= tolerance < 1e-5


def compared(model, tmp_path, calibration, xs, **options):
    path = tmp_path / "int64.onnx"
    jst.quantize_model(model, path, data=calibration, options=jst.QuantizeOptions(**options))
    return jst.compare_model(model, path, xs)


def test_the_tolerance_that_compare_names_lowers_the_error(tmp_path):
    before = compared(network(), tmp_path, XS, NEW)
    tolerance = float(re.search(r"--tolerance (\S+) would", before.advice[0])[1])
    after = compared(network(), tmp_path, XS, NEW, tolerance=tolerance)
    assert after.accuracy.error < 0.7 * before.accuracy.error


def test_a_sample_too_faint_for_the_calibration_is_refused_until_it_joins_it(tmp_path):
    model = parse("(float[1,8] x) => (float[1,8] y) { y = LpNormalization(x) }")
    xs = np.concatenate([NEW[:1] * 100, NEW[:9], NEW[9:10] / 300])
    before = compared(model, tmp_path, XS, xs)
    assert list(before.out_of_range) == [0, 10] and before.accuracy.error <= 0.005
    after = compared(model, tmp_path, np.concatenate([XS, xs[10:]]), xs)
    assert list(after.out_of_range) == [0] and after.accuracy.error <= 0.005


def test_both_commands_give_the_worst_column_and_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = network([1e3, 1e-6, 1e3])
    model.graph.node[0].name = "dense/" + "a very long name;" * 20 + "/MatMul"
    onnx.save(model, "m.onnx")
    np.save("x.npy", XS)
    quantize = ["quantize", "m.onnx", "-d", "x.npy", "--scale-exponent", "16", "--tolerance", "2"]
    compare = ["compare", "m.onnx", "m.int64.onnx", "-d", "x.npy"]
    for words in (quantize, compare):
        fields = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
        assert fields["error"] < 0.005 < fields["worst_column"]["error"]
        assert fields["worst_column"]["column"] == fields["worst_sample"]["column"] == 1
        text = CliRunner().invoke(app, words).stdout
        assert "Worst column: column 1 of 'y'" in text
    compiled = CliRunner().invoke(app, ["compile", "m.int64.onnx", "-c", "circuit"]).stdout
    assert all(re.search(r"dense/\S* .{,20}….{,40}/MatMul ", x) for x in (text, compiled))


@pytest.mark.parametrize("norm", ["LayerNormalization", "RMSNormalization"])
def test_calibrating_on_a_row_of_zeros_mends_every_faint_row(norm):
    text = f"(float[4,16] x) => (float[4,8] y) {{ n = {norm}(x, g) y = MatMul(n, w) }}"
    model = parse(text, g=np.ones(16), w=normal(16, 8))
    model.opset_import[0].version = 23
    xs, new = normal(32, 4, 16), normal(8, 4, 16, seed=1)
    faint = {size: new * np.float32([[1], [1], [1], [size]]) for size in (0.1, 0.02, 0.003, 0)}
    with out_of_range(r"data \(-d\) that includes such inputs"):
        run(quantized(model, xs).graph, faint[0][0])
    xs[0, 3] = 0
    graph = quantized(model, xs).graph
    assert max(error_on(model, graph, rows) for rows in faint.values()) < 0.01


def test_a_model_that_rounds_warns_of_the_error_that_new_samples_can_have(tmp_path, caplog):
    body = "h = MatMul(x, a) t = Tanh(h) g = MatMul(t, c) u = Tanh(g) y = MatMul(u, b)"
    model = parse(
        f"(float[1,8] x) => (float[1,3] y) {{ {body} }}",
        a=normal(8, 64, seed=1, spread=0.3),
        b=normal(64, 3, seed=2),
        c=normal(64, 64, seed=3, spread=1 / 8),
    )
    onnx.save(model, tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx")
    model = onnx.load(tmp_path / "int8.onnx")
    result = quantized(model, XS)
    warned = float(re.search(r"error of up to about ([\d.]+)", caplog.text)[1])
    assert max(result.accuracy.error, error_on(model, result.graph, NEW)) < warned < 0.1


@pytest.mark.parametrize("weight", [127, 63])
def test_a_warning_comes_just_if_onnx_runtime_saturates(weight, caplog):
    body = "y = com.microsoft.DynamicQuantizeMatMul(x, w, s)"
    samples = [{"x": np.full((1, 16), size, np.float32)} for size in range(1, 9)]
    model = build(body, samples[0], w=np.full((16, 2), weight, np.int8), s=1.0)
    saturates = float_outputs(model, samples[0])["y"].max() < 0.9 * 16 * weight
    assert quantize_graph(model, samples).accuracy.error < 0.005
    assert ("int8 weights saturate" in caplog.text) == saturates
