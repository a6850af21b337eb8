import shutil

import numpy as np
import pytest

import jst
from tests.slicing.helpers import BUDGET, images, residual_model


@pytest.fixture(scope="session")
def sliced(tmp_path_factory):
    """An int64 model, inputs, its circuit `c` in slices with keys, and a proof of each input."""
    folder = tmp_path_factory.mktemp("sliced")
    options = jst.QuantizeOptions(tolerance=0.05)
    jst.quantize_model(residual_model(), folder / "m.onnx", data=images(), options=options)
    jst.compile_model(folder / "m.onnx", folder / "c", max_memory=BUDGET, backend="groth16")
    for name, image in zip(["x", "other"], images(), strict=False):
        np.save(folder / f"{name}.npy", image[None])
        jst.prove(folder / "c", folder / f"{name}.npy", folder / f"{name}.json")
    return folder


@pytest.fixture
def here(sliced, tmp_path, monkeypatch):
    """A copy of `sliced` as the working directory."""
    folder = shutil.copytree(sliced, tmp_path / "work")
    monkeypatch.chdir(folder)
    return folder
