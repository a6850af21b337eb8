import json

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import jst
from jst.cli import app

RELEASED_CONSTRAINTS = {
    "lenet5": 35_859,
    "mnist8": 38_170,
    "mnist_cnn_bn": 89_062,
    "tiny_resnet8": 293_528,
    "tiny_vww": 783_294,
    "mnist_keras_sigmoid": 4_409,
    "mnist_attention": 9_875,
    "tiny_kws_qdq": 521_345,
    "sklearn_mlp_digits": 1_627,
    "dtln_lstm": 39_856,
}
"""What the first release needed for each model."""
GROWTH = {"lenet5": 1.03, "mnist8": 1.03, "tiny_resnet8": 1.03}
# The first release's bits for these two were too few for inputs unlike the calibration samples.
GROWTH |= {"mnist_cnn_bn": 1.3, "sklearn_mlp_digits": 1.3}
OTHERS = [name for name in RELEASED_CONSTRAINTS if name != "lenet5"]


def call(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"])
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "name", ["lenet5", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]
)
def test_from_the_float_model_to_a_verified_proof(name, models, tmp_path):
    folder, circuit, proof = models / name, tmp_path / "circuit", tmp_path / "proof.json"
    model, sample = tmp_path / "model.int64.onnx", tmp_path / "sample.npz"
    np.savez(sample, **{key: array[3:4] for key, array in np.load(folder / "test.npz").items()})
    call("quantize", folder / "model.onnx", "-d", folder / "calib.npz", "-o", model)
    constraints = call("compile", model, "-c", circuit, "--backend", "groth16")["constraints"]
    assert constraints <= RELEASED_CONSTRAINTS[name] * GROWTH.get(name, 1.25)
    call("prove", "-c", circuit, "-i", sample, "-p", proof)
    verified = call("verify", "-c", circuit, "-p", proof)
    ran = np.concatenate([x.ravel() for x in jst.run_model(model, sample).reals.values()])
    assert verified["valid"] is True and verified["rescaled_output"] == ran.tolist()
    assert_proved_what_the_float_model_gives(folder, sample, verified["rescaled_output"])


def assert_proved_what_the_float_model_gives(folder, sample, proved):
    """Within 1% of each output's peak, by ONNX Runtime, on a sample that calibration never saw."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    feed = {
        spec.name: np.load(sample)[spec.name].reshape(
            [size if isinstance(size, int) else 1 for size in spec.shape]
        )
        for spec in session.get_inputs()
    }
    outputs = [
        np.ravel([list(row.values()) for row in x] if isinstance(x, list) else x)
        for x in session.run(None, feed)
    ]
    parts = np.split(proved, np.cumsum([x.size for x in outputs])[:-1])
    for part, wanted in zip(parts, outputs, strict=True):
        np.testing.assert_allclose(part, wanted, rtol=0, atol=np.abs(wanted).max() / 100)
