"""Preprocessing and linear models (ai.onnx.ml)."""

from collections.abc import Sequence

import numpy as np

from jst.quantize.algebra import matmul, reshape
from jst.quantize.lowering.compare import arg_max, equal, greater
from jst.quantize.lowering.norms import unit_length
from jst.quantize.lowering.operators.indexing import gather
from jst.quantize.lowering.registry import ML, Node, lowers
from jst.quantize.lowering.scores import as_rows, both_classes, labels_of, transformed
from jst.quantize.lowering.sums import largest
from jst.quantize.real import Value


@lowers("Scaler", domain=ML)
def _scaler(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    return (x - np.array(offset)) * np.array(scale)


@lowers("Binarizer", domain=ML)
def _binarizer(x: Value, *, node: Node, threshold: float = 0.0) -> Value:
    return node.compared(0, x).each("GT", np.array(threshold))


@lowers("Normalizer", domain=ML)
def _normalizer(x: Value, *, norm: str = "MAX") -> Value:
    if norm != "MAX":
        return unit_length(x, -1, {"L1": 1, "L2": 2}[norm])
    top = largest(x, [-1])
    return x / (top + equal(top, 0))


@lowers("ArrayFeatureExtractor", domain=ML)
def _array_feature_extractor(x: Value, indices: Value) -> Value:
    return gather(as_rows(x), reshape(indices, (-1,)), axis=-1)


@lowers("LinearRegressor", domain=ML, ignores=["targets"])
def _linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
) -> Value:
    return transformed(_affine(x, coefficients, intercepts), post_transform)


@lowers("LinearClassifier", domain=ML, ignores=["multi_class"])
def _linear_classifier(
    x: Value,
    *,
    node: Node,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    scores = _affine(x, coefficients, intercepts)
    if scores.shape[1] > 1:
        winner, outputs = arg_max(scores, 1), transformed(scores, post_transform)
    else:
        winner, outputs = greater(scores, 0), both_classes(scores, post_transform, centred=False)
    return labels_of(winner, classlabels_ints or classlabels_strings, node), outputs


def _affine(x: Value, coefficients: Sequence[float], intercepts: Sequence[float]) -> Value:
    weights = np.reshape(coefficients, (-1, x.shape[-1]))
    return matmul(as_rows(x), weights.T) + np.array(intercepts or [0])
