import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import jst
from jst.cli import app
from tests.docs.test_pages import commands
from tests.quantize.helpers import normal, parse, small_cnn


def call(*words):
    return CliRunner().invoke(app, list(words))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "m.onnx")
    np.savez("x.npz", x=normal(4, 2, 6, 6))
    return tmp_path


def test_check_quantize_run():
    assert json.loads(call("check", "m.onnx", "--json").stdout)["supported"] is True
    result = call("quantize", "-m", "m.onnx", "-d", "x.npz")
    assert "Measured error" in result.stdout and "Next: jst compile" in result.stdout
    fields = json.loads(call("quantize", "m.onnx", "--json").stdout)
    assert fields["output"] == "m.int64.onnx" and 0 < fields["error"] < 1e-4
    assert call("run", "m.int64.onnx", "-i", "x.npz", "-o", "y.npz").exit_code == 0
    printed = json.loads(call("run", "m.int64.onnx", "-i", "x.npz", "--json").stdout)
    assert np.load("y.npz")["y"][2, 0].tolist() == printed["results"][2]["rescaled_output"]


def test_every_unsupported_node_is_listed_at_once(folder):
    text = "(float[2,2] x) => (float y) { [first] a = Det(x) [second] b = Det(x) y = Add(a, b) }"
    onnx.save(parse(text), "bad.onnx")
    result = call("check", "bad.onnx", "--json")
    assert result.exit_code == 1
    assert [each["node"] for each in json.loads(result.stdout)["problems"]] == ["first", "second"]
    result = call("quantize", "bad.onnx")
    assert result.exit_code == 1 and "'first'" in result.stderr and "'second'" in result.stderr
    assert not (folder / "bad.int64.onnx").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("quantize missing.onnx", "missing.onnx"),
        ("quantize x.npz", "ONNX"),
        ("quantize m.onnx -o m.onnx", "overwrite"),
        ("quantize m.onnx -d x.npz -o x.npz", "overwrite"),
        ("quantize m.onnx --cut-at nothing", "nothing"),
        ("quantize m.int64.onnx", "already"),
        ("run m.onnx -i x.npz", "quantize"),
        ("run m.int64.onnx -i x.npz -o x.npz", "overwrite"),
        ("run m.int64.onnx -i nan.npy -o y.json", "NaN"),
        ("run m.int64.onnx -i large.npy -o y.json", "Sample 1: Tensor 'x'"),
        ("run m.int64.onnx -i short.npy -o y.json", "shape"),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(words, cause, folder):
    jst.quantize_model("m.onnx")
    np.save("nan.npy", np.full((1, 2, 6, 6), np.nan))
    np.save("large.npy", np.stack([np.ones((2, 6, 6)), np.full((2, 6, 6), 1e5)]))
    np.save("short.npy", np.ones((1, 2, 6, 5)))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = call(*words.split())
    assert result.exit_code == 1 and cause in result.stderr and "Unexpected" not in result.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    "words",
    [
        "quantize",
        "quantize m.onnx -m m.onnx",
        "quantize m.onnx --input-range 1",
        "quantize m.onnx --headroom lots",
        "quantize m.onnx --input-shape 1,2",
        "run m.onnx",
    ],
)
def test_wrong_usage_exits_with_2(words):
    assert call(*words.split()).exit_code == 2


def test_a_traceback_needs_debug():
    assert isinstance(call("quantize", "x.npz").exception, SystemExit)
    assert isinstance(call("quantize", "x.npz", "--debug").exception, jst.ModelError)
    assert isinstance(call("--debug", "quantize", "x.npz").exception, jst.ModelError)


def test_an_interrupt_exits_with_130_and_leaves_nothing(folder, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    assert call("quantize", "m.onnx").exit_code == 130
    assert {path.name for path in folder.iterdir()} == {"m.onnx", "x.npz"}


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jst", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"numpy", "onnx", "onnxruntime", "scipy"}
    assert result.stdout.index("check") < result.stdout.index("quantize  ")


def test_every_public_name_loads():
    assert all(getattr(jst, name).__doc__ for name in jst.__all__)


def test_no_help_shows_a_value_after_a_flag_that_takes_none():
    for command in commands():
        text = call(*command.split()[1:], "--help").stdout
        assert "--help" in text and "<bool>" not in text, command


def test_the_shell_completes_commands_and_flags():
    def offered(words):
        line = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        env = {"_JST_COMPLETE": "complete_bash", **line}
        return CliRunner().invoke(app, env=env, prog_name="jst").stdout.split()

    assert offered("jst qua") == ["quantize"]
    assert offered("jst run --js") == ["--json"]
