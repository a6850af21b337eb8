"""A table with unlike columns, words and an empty cell, through every command."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import jst
from tests.commands import call, ok, refused
from tests.quantize.lowering.helpers import build, floats

BODY = """
    hot = ai.onnx.ml.OneHotEncoder<cats_strings=["own", "rent"]>(home)
    known = ai.onnx.ml.Imputer<imputed_value_floats=[5e4, 0.05], replaced_value_float=0.5>(x)
    y = Mul(known, factors)
    all = Concat<axis=1>(known, hot)
    label, scores = ai.onnx.ml.LinearClassifier<
        classlabels_strings=["no", "sí"], intercepts=[0.0, 0.0],
        coefficients=[-2e-5, 10.0, 0.0, 1.0, 2e-5, -10.0, 0.0, -1.0]
    >(all)
"""
ROW = "x_1,home,x_0\n0.0625,own,\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    sample = {"x": floats([0, 0]), "home": np.array(["own"], object)}
    made = build(BODY, sample, outputs="label y", factors=floats(1e4, 1e-4))
    made.graph.node[1].attribute[1].f = np.nan
    onnx.save(made, folder / "float.onnx")
    random = np.random.default_rng(0)
    rows = {"income": random.uniform(1e4, 1e5, 24), "rate": random.uniform(0.01, 0.1, 24)}
    lines = [f"{a},{b},{'own' if a > 4e4 else 'rent'}" for a, b in zip(*rows.values(), strict=True)]
    (folder / "all.csv").write_text("\n".join(["x_0,x_1,home", *lines]))
    return jst.quantize_model(folder / "float.onnx", data=folder / "all.csv").path


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("row.csv").write_text(ROW)
    Path("other.csv").write_text(ROW.replace("own,", "own,50000"))


@pytest.mark.parametrize("backend", ["groth16", "transparent"])
def test_a_public_row_is_stated_in_its_own_terms(model, backend):
    ok("compile", model, "-c", "c", "--input-visibility", "public", "--backend", backend)
    ok("prove", "-c", "c", "-i", "row.csv", "-p", "p.json", "-o", "out.npz")
    ok("run", model, "-i", "row.csv", "-o", "out.json")
    ok("export", "-c", "c", "--format", "verifier", "-o", "v", "--with-weights")
    for output in ("out.npz", "out.json"):
        shown = ok("verify", "-c", "v", "-p", "p.json", "-i", "row.csv", "-o", output)
    assert shown["rescaled_input"] == [None, 0.0625, "own"]
    assert shown["rescaled_output"][0] == "sí"
    assert shown["rescaled_output"][1:] == pytest.approx([5e8, 6.25e-6], rel=0.01)
    assert 'label: "sí"' in call("verify", "-c", "v", "-p", "p.json").stdout
    assert "another input" in refused("verify", "-c", "v", "-p", "p.json", "-i", "other.csv")
    np.savez("wrong.npz", **{**np.load("out.npz"), "label": np.array([["no"]])})
    assert "'sí'" in refused("verify", "-c", "v", "-p", "p.json", "-o", "wrong.npz")
    assert "ordinals of float32" in ok("inspect", "v")["input_tensors"][0]


def test_everything_hashed(model):
    hashed = [f"--{role}-visibility=hashed" for role in ("input", "output", "weight")]
    ok("compile", model, "-c", "c", "--backend", "groth16", *hashed)
    digest = ok("commit", "-c", "c", "-i", "row.csv", "--salt", "s")["digest"]
    assert "do not give" in refused(
        "witness", "-c", "c", "-i", "other.csv", "--salt", "s", "-w", "w"
    )
    ok("witness", "-c", "c", "-i", "row.csv", "--salt", "s", "-w", "w.json")
    ok("prove", "-c", "c", "-w", "w.json", "-p", "p.json")
    stated = jst.verify("c", "p.json", digests={"inputs": digest}, salt="p.json.salt")
    assert stated.rescaled_outputs["label"] == ["sí"]


def test_the_contract_says_what_its_integers_stand_for(model):
    ok("compile", model, "-c", "c", "--backend", "groth16")
    ok("setup", "-c", "c")
    ok("export", "-c", "c", "--format", "solidity", "-o", "v.sol")
    assert 'words ["no", "s\\u00ed"]' in Path("v.sol").read_text()
    assert "scales [" in Path("v.sol").read_text()


def test_compare_scores_labels_that_are_words(model):
    rows = {"x": floats([9e4, 0.01], [1e4, 0.09]), "home": np.array(["own", "rent"])}
    floated = model.with_name("float.onnx")
    result = jst.compare_model(floated, model, rows, labels=np.array(["sí", "sí"]))
    assert (result.float_accuracy, result.int64_accuracy) == (0.5, 0.5)
