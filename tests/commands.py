"""Running jst's commands, and a tiny model to run them on."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from jst.cli import app
from tests.quantize.helpers import normal, parse


def tiny_model(seed=0):
    """Models of different seeds have equal shapes, and weights of equal widths."""
    weights = {"w": normal(4, 3, seed=1), "b": normal(3, seed=2), "m": normal(3, 2, seed=3)}
    weights["m"][0, 0] *= 1 - seed / 64
    text = """(float[1,4] x) => (float[1,2] y) {
        [first] h = Gemm(x, w, b)
        [relu] r = Relu(h)
        [second] y = MatMul(r, m)
    }"""
    return parse(text, **weights)


def samples():
    return normal(3, 4, seed=5).astype(np.float32)


def call(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def ok(*words):
    """The JSON of a command that succeeds."""
    result = call(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refused(*words):
    """The message of a command that fails on purpose."""
    result = call(*words, "--json")
    fields = json.loads(result.stdout)
    assert result.exit_code == 1 and "Unexpected" not in fields["message"], fields
    assert words[0] != "verify" or fields["valid"] is False
    return fields["message"]


def spawn(*words, **options):
    command = [sys.executable, "-m", "jst", *map(str, words)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


def edit(path, change, target="edited.json"):
    record = json.loads(Path(path).read_text())
    change(record)
    Path(target).write_text(json.dumps(record))
    return target


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}
