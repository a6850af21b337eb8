"""The pipeline on trained models, and on from there to a checked witness."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from jst.cli import app
from tests.graph.helpers import run_plain
from tests.tools.surgery.helpers import PIPELINE, assert_4d_inside, ops, weights

NAMES = ["lenet5", "mnist8", "mnist_attention", "tiny_resnet8", "dtln_lstm"]
SAMPLES = 16


def jst(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", NAMES)
def test_outputs_stay_and_only_rank_4_is_left(models, name, tmp_path):
    original, path = models / name / "model.onnx", tmp_path / "dla.onnx"
    assert jst("surgery", PIPELINE, original, "-o", path)["error"] < 1e-4
    result = onnx.load(path)
    assert_4d_inside(result)
    assert not {"LSTM", "Gemm"} & set(ops(result))
    products = [node for node in result.graph.node if node.op_type == "MatMul"]
    assert not any(weights(result).keys() & node.input for node in products)
    data = dict(np.load(models / name / "test.npz"))
    for index in range(SAMPLES):
        sample = {key: array[index : index + 1] for key, array in data.items()}
        wanted, got = run_plain(original, sample), run_plain(path, sample)
        assert list(wanted) == list(got)
        for key, array in wanted.items():
            np.testing.assert_allclose(got[key], array, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "name", [NAMES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES[1:])]
)
def test_the_result_quantizes_and_has_a_witness(models, name, tmp_path):
    original, data = models / name / "model.onnx", models / name / "calib.npz"
    dla, circuit, outputs = tmp_path / "dla.onnx", tmp_path / "circuit", tmp_path / "out.npz"
    jst("surgery", PIPELINE, original, "-o", dla)
    jst("compile", dla, "-d", data, "-c", circuit)
    jst("witness", "-c", circuit, "-i", data, "--sample", 0, "-w", tmp_path / "w", "-o", outputs)
    arrays = dict(np.load(data))
    count = len(next(iter(arrays.values())))
    wanted = [
        run_plain(original, {k: a[i : i + 1] for k, a in arrays.items()}) for i in range(count)
    ]
    for key, got in np.load(outputs).items():
        peak = max(np.abs(each[key]).max() for each in wanted)
        assert np.abs(got[0] - wanted[0][key]).max() <= 0.005 * peak
