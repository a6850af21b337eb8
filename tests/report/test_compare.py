import json
from html.parser import HTMLParser

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import jst
from jst.cli import app
from tests.quantize.helpers import normal, parse, small_cnn

XS = normal(40, 2, 6, 6)


def compared(model, tmp_path, xs=XS, *, calibration=XS, labels=None, html=None, **options):
    path = tmp_path / "int64.onnx"
    jst.quantize_model(model, path, data=calibration, options=jst.QuantizeOptions(**options))
    return jst.compare_model(model, path, xs, labels=labels, html=html)


def test_accuracy_and_flips_match_an_outside_count(tmp_path):
    model, labels, xs = small_cnn(), np.arange(200) % 3, normal(200, 2, 6, 6)
    result = compared(model, tmp_path, xs, labels=labels, scale_exponent=3, tolerance=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    wanted = np.array([session.run(None, {"x": x[None]})[0].argmax() for x in xs])
    got = jst.run_model(tmp_path / "int64.onnx", xs).reals["y"].argmax(-1).ravel()
    assert [flip.sample for flip in result.flips] == np.flatnonzero(wanted != got).tolist() != []
    assert result.float_accuracy == np.mean(wanted == labels)
    assert result.int64_accuracy == np.mean(got == labels)
    assert result.layers[-1].error == pytest.approx(result.accuracy.error, rel=1e-3)
    assert 0 < sum(layer.constraints for layer in result.layers) <= result.constraints


def test_it_names_the_layer_where_error_enters_and_a_flag(tmp_path):
    model = parse(
        """(float[1,8] x) => (float[1,8] y) {
            [fine] a = MatMul(x, w) r = Relu(a) [tiny] b = MatMul(r, small) s = Relu(b)
            [last] y = MatMul(s, large) }""",
        w=normal(8, 8),
        small=normal(8, 8) * 2e-5,
        large=normal(8, 8) * 100,
    )
    result = compared(model, tmp_path, normal(8, 8), calibration=None)
    assert result.worst_layer.name == "tiny"
    assert "'tiny'" in result.advice[0] and "-d DATA" in result.advice[0]


def test_balanced_channels_are_no_error(tmp_path):
    model = parse(
        "(float[1,2,6,6] x) => (y) { a = Conv(x, w) r = Relu(a) y = Conv(r, v) }",
        w=normal(4, 2, 1, 1) * np.geomspace(1, 0.01, 4).reshape(4, 1, 1, 1),
        v=normal(2, 4, 1, 1),
    )
    assert all(layer.error < 0.01 for layer in compared(model, tmp_path).layers)


def test_samples_out_of_range_are_listed(tmp_path):
    result = compared(small_cnn(), tmp_path, np.concatenate([XS[:3], XS[:1] * 100]))
    assert list(result.out_of_range) == [3] and result.accuracy.samples == 3
    assert any("--headroom" in line for line in result.advice)


def test_labels_must_fit_the_samples(tmp_path):
    with pytest.raises(jst.DataError, match="3 labels for 40 samples"):
        compared(small_cnn(), tmp_path, labels=np.arange(3))


def test_the_page_is_self_contained_and_shows_names_as_text(tmp_path):
    model, name = small_cnn(), "<script>alert('$x_$')</script>[bold]"
    model.graph.node[1].name = name
    layers = compared(model, tmp_path, html=tmp_path / "page.html").layers
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text("utf-8"))
    assert name in texts
    assert not {"script", "link", "img"} & {tag for tag, _ in tags}
    heights = np.reshape([float(a["height"]) for tag, a in tags if tag == "rect"], (3, -1))
    wanted = np.array([[x.error or 0, x.range_used or 0, x.constraints] for x in layers]).T
    tops = [[wanted[0].max()], [1], [wanted[2].max()]]
    assert heights == pytest.approx(wanted / tops, abs=1e-4)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = small_cnn()
    model.graph.node[1].name = "[bold]re\x1blu"
    onnx.save(model, "m.onnx")
    np.save("x.npy", XS)
    np.save("labels.npy", np.zeros(len(XS), int))
    jst.quantize_model("m.onnx", data="x.npy")
    words = ["compare", "m.onnx", "m.int64.onnx", "-d", "x.npy", "--labels", "labels.npy"]
    fields = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
    assert 0 < fields["error"] <= 0.005 and fields["top1_agreement"] > 0.9
    assert "[bold]re\ufffdlu" in CliRunner().invoke(app, words).stdout


def test_neither_quantize_nor_compare_writes_over_external_weights(tmp_path):
    model, weights = tmp_path / "m.onnx", tmp_path / "w.bin"
    onnx.save(small_cnn(), model, save_as_external_data=True, location="w.bin", size_threshold=0)
    before = weights.read_bytes()
    with pytest.raises(jst.JstError, match="overwrite"):
        jst.quantize_model(model, weights)
    with pytest.raises(jst.JstError, match="overwrite"):
        compared(model, tmp_path, html=weights)
    assert weights.read_bytes() == before != b""
