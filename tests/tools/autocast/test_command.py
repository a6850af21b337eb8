import json
import math

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import jst
from jst.cli import app
from tests.tools.autocast.helpers import (
    assert_close,
    build,
    compare_models,
    converted,
    fp32_nodes,
    uniform,
)

CANCELS = """(float[1,4] x) => (float[1,4] y) {
    a = Sin(x) up = Add(a, big) down = Sub(up, big) b = Neg(down) y = Tanh(b) }"""


def invoke(*words):
    return CliRunner().invoke(app, ["autocast", *map(str, words)])


@pytest.fixture
def path(tmp_path):
    onnx.save(build(CANCELS, big=[400.1]), tmp_path / "my.model.onnx")
    return tmp_path / "my.model.onnx"


@pytest.mark.parametrize("low", ["fp16", "bf16"])
def test_the_command_writes_beside_the_model_and_says_why(path, low):
    np.savez(path.with_name("d.npz"), x=uniform(10, 4))
    words = [path, "-t", low, "-d", path.with_name("d.npz"), "-ne", "up", "-ope", "Sub,Sin"]
    text = invoke(*words).stdout
    assert "it is excluded by 'up'" in text and "on 10 calibration samples" in text
    report = json.loads(invoke(*words, "--json").stdout)
    assert report["output"] == str(path.with_name(f"my.model.{low}.onnx"))
    assert list(report["fp32_nodes"]) == ["a", "up", "down"] and 0 < report["error"] < 0.02
    assert_close(onnx.load(path), onnx.load(report["output"]), {"x": uniform(1, 4)})


def test_an_input_is_never_overwritten(path):
    before = path.read_bytes()
    assert invoke(path, "-o", path).exit_code == 1
    assert path.read_bytes() == before


def test_external_weights_are_read_and_protected(tmp_path):
    model = build("(float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=uniform(32, 32))
    original = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    assert invoke(tmp_path / "m.onnx", "-o", tmp_path / "w.bin").exit_code == 1
    result = jst.convert_to_mixed_precision(tmp_path / "m.onnx")
    assert_close(original, result, {"x": uniform(1, 32)})


CONV = "(float[N,3,H,W] x) => (float[N,2,?,?] y) { y = Conv(x, w) }"


def test_dynamic_dimensions_accept_any_size():
    model = build(CONV, w=uniform(2, 3, 5, 5))
    feed = {"x": uniform(1, 3, 480, 640)}
    assert not fp32_nodes(converted(model, feed, calibration_data=feed))
    assert not fp32_nodes(converted(model, feed))


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 4, 8, 8)])
def test_rank_and_static_dimensions_must_match(shape):
    with pytest.raises(jst.DataError, match="has shape"):
        jst.convert_to_mixed_precision(
            build(CONV, w=uniform(2, 3, 5, 5)), calibration_data=uniform(*shape)
        )


def test_a_model_that_fails_on_random_input_asks_for_data():
    model = build("(float[4] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")
    with pytest.raises(jst.ModelError, match="calibration data"):
        jst.convert_to_mixed_precision(model)
    converted(model, {"s": [2, 2]}, data_max=math.inf)


REAL = [
    "dtln_lstm",
    "magika",
    "mnist8",
    "mnist_attention",
    "mnist_cnn_bn",
    "mnist_keras_sigmoid",
    "sklearn_mlp_digits",
    "squeezenet_fp16",
    "tiny_resnet8",
    "tiny_vww",
]


@pytest.mark.parametrize(
    "name", ["lenet5", *(pytest.param(n, marks=pytest.mark.slow) for n in REAL)]
)
def test_real_models(models, name, tmp_path):
    folder = models / name
    for low in ("bf16", "fp16"):
        options = jst.AutocastOptions(low, keep_io_types=True)
        result = jst.autocast_model(
            folder / "model.onnx", tmp_path / "m.onnx", data=folder / "calib.npz", options=options
        )
        onnx.checker.check_model(result.path, full_check=True)
        raised = [why for why in result.fp32_nodes.values() if "tolerance" in why]
        assert len(raised) < len(result.low_nodes) / 4
        assert result.accuracy.strict_error <= result.tolerance == {"fp16": 0.01, "bf16": 0.05}[low]
    accuracy = compare_models(folder / "model.onnx", result.path, folder / "test.npz")
    assert accuracy.top1_agreement >= 0.995
    assert accuracy.error < 0.01
