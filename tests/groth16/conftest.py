import shutil

import numpy as np
import onnx
import pytest

import jst
from tests.groth16.commands import samples, tiny_model


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """Two int64 models, data, and the first model's circuit `c` with keys and a proof."""
    folder = tmp_path_factory.mktemp("prepared")
    np.save(folder / "all.npy", samples())
    np.save(folder / "x.npy", samples()[:1])
    np.save(folder / "other.npy", samples()[1:2])
    onnx.save(tiny_model(), folder / "float.onnx")
    for seed, name in enumerate(["m.onnx", "m2.onnx"]):
        jst.quantize_model(tiny_model(seed), folder / name, data=folder / "all.npy")
    jst.compile_model(folder / "m.onnx", folder / "c")
    jst.prove(folder / "c", folder / "x.npy", folder / "proof.json", folder / "out.json")
    return folder


@pytest.fixture
def here(prepared, tmp_path, monkeypatch):
    """A copy of `prepared` as the working directory."""
    folder = shutil.copytree(prepared, tmp_path / "é folder")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def lenet5(models, tmp_path_factory):
    """lenet5 as an int64 model."""
    path = tmp_path_factory.mktemp("lenet5") / "lenet5.int64.onnx"
    jst.quantize_model(models / "lenet5/model.onnx", path, data=models / "lenet5/calib.npz")
    return path
