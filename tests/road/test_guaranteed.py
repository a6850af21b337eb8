import numpy as np
import onnx

import jst


def test_no_input_in_range_can_fail(models, tmp_path):
    folder = models / "lenet5"
    options = jst.QuantizeOptions(headroom="guaranteed", input_range=(0, 1))
    circuit = tmp_path / "circuit"
    jst.compile_model(
        folder / "model.onnx",
        circuit,
        data=folder / "calib.npz",
        options=options,
        backend="groth16",
    )
    weights = map(onnx.numpy_helper.to_array, onnx.load(folder / "model.onnx").graph.initializer)
    filters = next(w for w in weights if w.ndim == 4 and w.shape[1] == 1)[:, 0]
    aligned = [np.tile(sign * f > 0, (10, 10))[:28, :28] for f in filters for sign in (1, -1)]
    noise = np.random.default_rng(0).random((2, 28, 28))
    images = np.float32([np.zeros((28, 28)), np.ones((28, 28)), *noise, noise[0] > 0.5, *aligned])
    wanted = jst.run_model(circuit / "model.int64.onnx", images[:, None]).samples
    for image, outputs in zip(images, wanted, strict=True):
        statement = jst.make_witness(circuit, image[None, None], tmp_path / "witness.json")
        assert statement.outputs["preds"] == outputs["preds"].ravel().tolist()
