"""The benchmark's 100 trees of depth 6 on 30 columns."""

import importlib
from pathlib import Path

import pytest

import jst


@pytest.mark.filterwarnings("ignore")
def test_every_label_of_ten_thousand_unseen_rows_matches(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    wanted = importlib.import_module("trees").prepare(tmp_path)
    path = jst.quantize_model(tmp_path / "trees.onnx", data=tmp_path / "calibration.npy").path
    got = jst.run_model(path, tmp_path / "unseen.npy").reals["label"].ravel()
    assert len(got) == 10_000
    assert (got == wanted).all()
    assert jst.compile_model(path, tmp_path / "circuit", backend="groth16").constraints < 12_000
