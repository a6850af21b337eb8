import numpy as np
import pytest

from jst.graph.io import input_specs, to_proto
from jst.graph.prepare import prepare
from tests.graph.helpers import assert_prepared, assert_same, run_plain

NAMES = """dtln_lstm magika mnist8 mnist_attention mnist_cnn_bn mnist_keras_sigmoid
    sklearn_mlp_digits squeezenet_fp16 tiny_kws_qdq tiny_resnet8 tiny_vww"""


def as_tensor(output):
    """ZipMap's dictionaries as rows, and half precision widened."""
    if isinstance(output, list):
        return np.float32([list(row.values()) for row in output])
    return output.astype(np.float32) if output.dtype == np.float16 else output


@pytest.mark.parametrize(
    "name", ["lenet5", *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES.split())]
)
def test_outputs_equal_the_original(models, name):
    path, data = models / name / "model.onnx", np.load(models / name / "calib.npz")
    model = prepare(path)
    assert_prepared(model)
    specs = input_specs(model)
    tolerance = 2e-3 if specs[0].dtype == np.float16 else 1e-4
    for index in range(3):
        sample = {spec.name: data[spec.name][index].reshape(spec.shape) for spec in specs}
        expected = {key: as_tensor(value) for key, value in run_plain(path, sample).items()}
        assert_same(expected, run_plain(to_proto(model), sample), tolerance)


@pytest.mark.slow
def test_minilm():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = prepare(path, input_shapes={"input_ids": (1, 32)})
    assert_prepared(model)
    sample = {
        "input_ids": np.random.default_rng(0).integers(30_000, size=(1, 32)),
        "attention_mask": (np.arange(32) < 20).astype(np.int64)[None],
        "token_type_ids": np.zeros((1, 32), np.int64),
    }
    assert_same(run_plain(path, sample), run_plain(to_proto(model), sample), 1e-4)
