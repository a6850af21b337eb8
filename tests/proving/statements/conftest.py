import shutil

import numpy as np
import pytest

import jst
from tests.commands import ok
from tests.proving.statements.helpers import FLAGS, matcher, sample


@pytest.fixture(scope="session")
def matcher_files(tmp_path_factory):
    """The int64 model, and each input alone, all together, and another sample."""
    folder = tmp_path_factory.mktemp("matcher")
    jst.quantize_model(matcher(), folder / "m.onnx", data=[sample(seed) for seed in range(20)])
    np.savez(folder / "all.npz", **sample(0))
    np.savez(folder / "other.npz", **sample(1))
    for name, values in sample(0).items():
        np.savez(folder / f"{name}.npz", **{name: values})
    return folder


@pytest.fixture(scope="session", params=["groth16", "transparent"])
def proved(request, matcher_files, tmp_path_factory):
    """Also the circuit `c`, the salt `s` of the enrolled input, and `p.json` for 'door 7'."""
    folder = shutil.copytree(matcher_files, tmp_path_factory.mktemp("proved") / request.param)
    ok("compile", folder / "m.onnx", "-c", folder / "c", "--backend", request.param, *FLAGS)
    jst.commit_input(folder / "c", folder / "enrolled.npz", folder / "s", input="enrolled")
    jst.prove(
        folder / "c", folder / "all.npz", folder / "p.json", salt=folder / "s", context="door 7"
    )
    return folder


@pytest.fixture
def door(proved, tmp_path, monkeypatch):
    """A copy of `proved` as the working directory. Its name is the backend's."""
    monkeypatch.chdir(shutil.copytree(proved, tmp_path / "door"))
    return proved.name


@pytest.fixture
def model(matcher_files, tmp_path, monkeypatch):
    """A copy of `matcher_files` as the working directory."""
    monkeypatch.chdir(shutil.copytree(matcher_files, tmp_path / "model"))
