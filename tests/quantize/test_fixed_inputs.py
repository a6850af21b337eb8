"""`--fix-input`, on a model that picks its network by a sample rate."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import jst
from jst.cli import app
from tests.quantize.lowering.helpers import assert_close, build, float_outputs, normal

BODY = """wide = Equal(sr, rate)
    y = If(wide) <then_branch = a () => (float[1,2] u) { u = MatMul(x, w16) },
                  else_branch = b () => (float[1,2] v) { v = MatMul(x, w8) }>"""
X = np.float32([[0.5, -1, 2]])
MODEL = build(
    BODY, {"x": X, "sr": np.array(0)}, rate=16000, w16=normal(3, 2), w8=normal(3, 2, seed=1)
)
FILES = {
    "data.json": '{"x": [[0.5, -1, 2]], "sr": RATE}',
    "data.csv": "x_0,sr,x_1,x_2\n0.5,RATE,-1,2\n",
}


def call(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"])
    return json.loads(result.stdout) | {"failed": bool(result.exit_code)}


def expected(rate):
    return float_outputs(MODEL, {"x": X, "sr": np.array(rate)})


@pytest.fixture(autouse=True)
def _model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.savez("calib.npz", x=normal(24, 3), sr=np.full(24, 8000))


def quantize(*more):
    return call("quantize", "model.onnx", "-o", "m.onnx", "--fix-input", *more)


def test_check_names_the_flag_that_helps():
    assert "--fix-input" in call("check", "model.onnx")["problems"][0]["reason"]
    assert call("check", "model.onnx", "--fix-input", "sr=16000")["supported"]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_value_picks_the_branch(rate):
    options = jst.QuantizeOptions(fix_inputs={"sr": rate})
    jst.quantize_model(MODEL, "m.onnx", data=normal(24, 3), options=options)
    assert_close({"y": jst.run_model("m.onnx", X).reals["y"][0]}, expected(rate))


@pytest.mark.parametrize("name", [*FILES, "data.npz"])
@pytest.mark.parametrize(
    "command", [("run", "m.onnx", "-i"), ("compare", "model.onnx", "m.onnx", "-d")]
)
def test_later_data_may_hold_that_value_and_no_other(command, name, tmp_path):
    assert not quantize("sr=8000", "-d", "calib.npz")["failed"]
    for rate in (8000, 16000):
        np.savez("data.npz", x=X, sr=[rate])
        if name in FILES:
            (tmp_path / name).write_text(FILES[name].replace("RATE", str(rate)))
        report = call(*command, name)
        assert report["failed"] == (rate != 8000), report
    assert "--fix-input sr=8000" in report["message"]


def test_proof_from_data_that_holds_the_input():
    np.savez("data.npz", x=X, sr=[8000])
    flags = ["-d", "calib.npz", "--fix-input", "sr=8000", "--input-visibility", "public"]
    assert not call("compile", "model.onnx", "-c", "circuit", *flags)["failed"]
    assert not call("prove", "-c", "circuit", "-i", "data.npz", "-p", "proof.json")["failed"]
    verified = call("verify", "-c", "circuit", "-p", "proof.json", "-i", "data.npz")
    assert not verified["failed"], verified
    assert_close({"y": np.array([verified["rescaled_output"]])}, expected(8000))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["rate=1"], "not an input"),
        (["sr=fast"], "not a number"),
        (["sr=0.5"], "0.5"),
        (["sr=1,2"], "2 values"),
        (["sr=1", "--fix-input", "x=0"], "no input"),
        (["sr=16000", "-d", "calib.npz"], "value 8000"),
    ],
)
def test_bad_values_are_named(flags, cause):
    report = quantize(*flags)
    assert report["failed"]
    assert cause in report["message"]


def test_one_value_fills_an_input_whose_length_another_gives():
    text = "g (float[N,T] x, bool[N,T] keep, float[2] k) => (float[N,T] y) "
    text += "{ s = ReduceSum(k) y = Where(keep, x, s) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    for keep, y in (("true", X), ("1,0,1", [[0.5, 0.75, 2]])):
        options = jst.QuantizeOptions(fix_inputs={"keep": keep, "k": [0.5, 0.25]})
        jst.quantize_model(model, "m.onnx", data=normal(24, 1, 3), options=options)
        assert_close({"y": jst.run_model("m.onnx", X).reals["y"][0]}, {"y": np.float32(y)})
