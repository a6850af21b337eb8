import json

import numpy as np
import pytest
from typer.testing import CliRunner

import jst
from jst.cli import app

MOST_CONSTRAINTS = {"lenet5": 50_000, "mnist8": 50_000, "tiny_resnet8": 480_000}
OTHERS = (
    "mnist8 mnist_cnn_bn tiny_resnet8 tiny_vww mnist_keras_sigmoid mnist_attention tiny_kws_qdq "
    "sklearn_mlp_digits dtln_lstm"
)


def call(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"])
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "name", ["lenet5", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS.split())]
)
def test_from_the_float_model_to_a_verified_proof(name, models, tmp_path):
    folder, circuit, proof = models / name, tmp_path / "circuit", tmp_path / "proof.json"
    model, sample = tmp_path / "model.int64.onnx", tmp_path / "sample.npz"
    np.savez(sample, **{key: array[3:4] for key, array in np.load(folder / "test.npz").items()})
    call("quantize", folder / "model.onnx", "-d", folder / "calib.npz", "-o", model)
    constraints = call("compile", model, "-c", circuit)["constraints"]
    assert constraints <= MOST_CONSTRAINTS.get(name, constraints)
    call("prove", "-c", circuit, "-i", sample, "-p", proof)
    verified = call("verify", "-c", circuit, "-p", proof)
    ran = np.concatenate([x.ravel() for x in jst.run_model(model, sample).reals.values()])
    assert verified["valid"] is True and verified["rescaled_output"] == ran.tolist()
