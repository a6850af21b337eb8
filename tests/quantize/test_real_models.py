import numpy as np
import pytest

import jst
from jst.backends import count_constraints
from jst.quantize.measure import float_session
from jst.quantize.pipeline import quantize_graph

QUICK = ["lenet5", "mnist8", "mnist_keras_sigmoid", "mnist_attention", "sklearn_mlp_digits"]
SLOW = ["mnist_cnn_bn", "tiny_resnet8", "tiny_vww", "dtln_lstm", "squeezenet_fp16", "magika"]


def outputs_on_test_data(folder, tmp_path, calibrated=True, **options):
    """Each output of the float model and of the stored int64 model, over all test samples."""
    model, path = folder / "model.onnx", tmp_path / "model.int64.onnx"
    data = folder / "calib.npz" if calibrated else None
    jst.quantize_model(model, path, data=data, options=jst.QuantizeOptions(**options))
    actual = jst.run_model(path, folder / "test.npz").reals
    arrays, session = dict(np.load(folder / "test.npz")), float_session(model)
    count = len(next(iter(arrays.values())))
    runs = [session.run({k: v[i : i + 1] for k, v in arrays.items()}) for i in range(count)]
    return [
        (np.array([run[name] for run in runs]).reshape(count, -1), got.reshape(count, -1))
        for name, got in actual.items()
    ]


def agreement(wanted, got):
    if wanted.shape[1] == 1:
        return np.mean(wanted == got)
    return np.mean(wanted[np.arange(len(got)), got.argmax(1)] == wanted.max(1))


@pytest.mark.parametrize("name", QUICK + [pytest.param(n, marks=pytest.mark.slow) for n in SLOW])
def test_calibrated_models_stay_accurate(name, models, tmp_path):
    # Its Scaler divides by the tiny spread of pixels that are nearly always blank.
    options = {"headroom": 16} if name == "sklearn_mlp_digits" else {}
    for wanted, got in outputs_on_test_data(models / name, tmp_path, **options):
        if wanted.dtype.kind == "f":
            assert np.abs(wanted - got).max() <= 0.01 * np.abs(wanted).max()
        if name != "dtln_lstm":  # the one model that is no classifier
            assert agreement(wanted, got) >= 0.995


@pytest.mark.parametrize(
    ("name", "released"), [("lenet5", 35_859), ("mnist8", 38_170), ("tiny_resnet8", 293_528)]
)
def test_models_with_like_columns_cost_what_they_did_in_the_first_release(name, released, models):
    graph = quantize_graph(models / name / "model.onnx", models / name / "calib.npz").graph
    assert sum(count_constraints(graph, "groth16").values()) <= 1.03 * released


@pytest.mark.slow
def test_an_already_quantized_model_keeps_its_classes(models, tmp_path):
    ((wanted, got),) = outputs_on_test_data(models / "tiny_kws_qdq", tmp_path)
    assert agreement(wanted, got) >= 0.99


@pytest.mark.parametrize(
    ("name", "calibrated", "options"),
    [
        ("lenet5", False, {}),
        ("mnist8", False, {}),
        ("lenet5", True, {"headroom": "guaranteed", "input_range": (0, 1)}),
        ("lenet5", False, {"headroom": "guaranteed", "input_range": (0, 1)}),
    ],
)
def test_other_modes_stay_accurate(name, calibrated, options, models, tmp_path):
    ((wanted, got),) = outputs_on_test_data(models / name, tmp_path, calibrated, **options)
    assert np.abs(wanted - got).max() <= 0.01 * np.abs(wanted).max()
    assert agreement(wanted, got) >= 0.995
