"""Trains the classifier that `jst demo` proves, and writes it as ONNX.

The data is the 8×8 optical digits of Alpaydin and Kaynak (UCI, CC BY 4.0), as scikit-learn
ships them. Usage: pip install scikit-learn && python examples/train_digits.py OUT.onnx
"""

import sys
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Array = NDArray[Any]
Weights = dict[str, Array]

FILTERS, STEPS, BATCH, HELD_OUT = 8, 6000, 64, 300

GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
digits (float[1, 1, 8, 8] image) => (float[1, 10] logits) {
    [conv] features = Conv(image, filters, filter_bias)
    [relu] active = Relu(features)
    [pool] pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
    [flatten] flat = Flatten(pooled)
    [dense] logits = Gemm(flat, matrix, bias)
}
"""


def forward(w: Weights, images: Array) -> tuple[Array, Array, Array, Array]:
    """The logits, and what the gradient needs."""
    patches = sliding_window_view(images, (3, 3), axis=(1, 2))
    features = np.einsum("nyxij,fij->nfyx", patches, w["filters"][:, 0], optimize=True)
    features = features + w["filter_bias"][:, None, None]
    blocks = features.reshape(-1, FILTERS, 3, 2, 3, 2)
    pooled = np.maximum(blocks.max(axis=(3, 5), keepdims=True), 0)
    flat = pooled.reshape(len(images), -1)
    return flat @ w["matrix"] + w["bias"], flat, blocks == pooled, patches


def gradients(w: Weights, images: Array, labels: Array) -> Weights:
    """The gradient of the mean cross-entropy."""
    logits, flat, winners, patches = forward(w, images)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    slope = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(images)
    back = (slope @ w["matrix"].T).reshape(-1, FILTERS, 3, 1, 3, 1) * winners
    back = back.reshape(-1, FILTERS, 6, 6)
    return {
        "filters": np.einsum("nyxij,nfyx->fij", patches, back, optimize=True)[:, None],
        "filter_bias": back.sum(axis=(0, 2, 3)),
        "matrix": flat.T @ slope,
        "bias": slope.sum(axis=0),
    }


def train(images: Array, labels: Array, random: np.random.Generator) -> Weights:
    """Gradient descent with weight decay, on images with a little noise."""
    w = {
        "filters": random.normal(0, 0.4, (FILTERS, 1, 3, 3)),
        "filter_bias": np.zeros(FILTERS),
        "matrix": random.normal(0, 0.1, (FILTERS * 9, 10)),
        "bias": np.zeros(10),
    }
    for step in range(STEPS):
        batch = random.integers(len(images), size=BATCH)
        noisy = images[batch] + random.normal(0, 0.1, (BATCH, 8, 8))
        for name, slope in gradients(w, noisy, labels[batch]).items():
            w[name] -= 0.3 * (1 - step / STEPS) * (slope + 1e-3 * w[name])
    return w


def main(path: str) -> None:
    """Train, report the accuracy on held-out digits, and save."""
    digits, random = load_digits(), np.random.default_rng(0)
    held, used = np.split(random.permutation(len(digits.images)), [HELD_OUT])
    images, labels = digits.images / 16, digits.target
    w = train(images[used], labels[used], random)
    right = forward(w, images[held])[0].argmax(axis=1) == labels[held]
    print(f"Accuracy on {HELD_OUT} held-out digits: {right.mean():.1%}")
    model = onnx.parser.parse_model(GRAPH)
    model.doc_string = "Trained on the UCI optical digits (Alpaydin and Kaynak, CC BY 4.0)."
    for name, array in w.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f4"), name))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


if __name__ == "__main__":
    main(sys.argv[1])
