"""The commands in docs/deploying.md and docs/proving.md do what the pages say."""

import re
import shlex
from pathlib import Path
from string import Template

import numpy as np
import onnx
import pytest

from tests.commands import ok, samples, tiny_model
from tests.quantize.helpers import parse

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny_model(), "model.onnx")
    np.savez("calibration.npz", x=samples())
    np.save("input.npy", samples()[:1])


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    return "".join(text for kind, text in found if kind == language)


def run(script, **variables):
    """Run lines of `jst …` and `NAME=$(jst … --json | jq -r .KEY)`, and return their JSON."""
    results = []
    for line in script.splitlines():
        capture = re.fullmatch(r"(\w+)=\$\((.*) --json \| jq -r \.(\w+)\)", line)
        _, *words = shlex.split(
            Template(capture[2] if capture else line).substitute(variables), True
        )
        results.append(ok(*words))
        if capture:
            variables[capture[1]] = results[-1][capture[3]]
    return results


def test_committed_data_and_a_private_model():
    verified = [
        each for each in run(blocks("deploying.md", "sh")) if "output" in each and "valid" in each
    ]
    assert [list(each["digests"]) for each in verified] == [["inputs"], ["weights"]]
    assert verified[0]["output"] == verified[1]["output"]


def test_statements():
    verified = run(blocks("statements.md", "sh"))[-1]
    y = ok("run", "circuit/model.int64.onnx", "-i", "input.npy")["rescaled_output"]
    assert verified["revealed"] == [[y[1] >= 0.5], [np.argmax(y)]]
    assert verified["context"] == "request 7"


def test_the_ceremony():
    model = parse("(float[1,4] x) => (float[1,4] y) { y = Add(x, x) }")
    onnx.save(model, "model.onnx")
    ok("compile", "model.onnx", "-d", "calibration.npz", "-c", "circuit")
    results = run(blocks("deploying.md", ""), FIRST_BEACON="ab" * 16, SECOND_BEACON="cd" * 16)
    assert results[-1]["key"] == results[-2]["key"] is not None


def test_proving(capsys):
    assert run(blocks("proving.md", "sh"))[-1]["valid"]
    ok("quantize", "model.onnx", "-d", "calibration.npz")
    exec(blocks("proving.md", "python"), {})
    assert "'y': [" in capsys.readouterr().out
