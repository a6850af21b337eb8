"""Preprocessing and linear models (ai.onnx.ml).

All classical models go from raw scores to probabilities and labels as these do.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jst.quantize.algebra import concat, function, lookup, matmul, require, reshape
from jst.quantize.lowering.compare import absolute, arg_max, equal, greater, where
from jst.quantize.lowering.layout import largest, total
from jst.quantize.lowering.operators.indexing import gather
from jst.quantize.lowering.operators.normalization import unit_length
from jst.quantize.lowering.origins import banded
from jst.quantize.lowering.registry import ML, Node, lowers
from jst.quantize.lowering.softmax import softmax
from jst.quantize.real import UnsupportedError, Value, decay
from jst.tensors import Reals

_ZERO = 1e-7
"""SOFTMAX_ZERO leaves out the scores that are no larger than this."""


@lowers("Scaler", domain=ML)
def _scaler(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    return (x - np.array(offset)) * np.array(scale)


@lowers("Binarizer", domain=ML)
def _binarizer(x: Value, *, node: Node, threshold: float = 0.0) -> Value:
    node.origins.refuse_missing(node.onnx.inputs[0])
    return node.compared(0, x).each("GT", np.array(threshold))


@lowers("Normalizer", domain=ML)
def _normalizer(x: Value, *, norm: str = "MAX") -> Value:
    if norm != "MAX":
        return unit_length(x, -1, {"L1": 1, "L2": 2}[norm])
    top = largest(x, [-1])
    return x / (top + equal(top, 0))


@lowers("ArrayFeatureExtractor", domain=ML)
def _array_feature_extractor(x: Value, indices: Value) -> Value:
    columns = require(reshape(indices, (-1,)), 0, x.shape[-1] - 1)  # Unlike in Gather, not -1.
    return gather(as_rows(x), columns, axis=-1)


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


def _probit(p: Reals) -> Reals:
    """The normal quantile by Winitzki's approximation of erf⁻¹, which ONNX's runtimes use."""
    a, log = 0.147, np.log(4 * p * (1 - p))
    middle = 2 / (np.pi * a) + log / 2
    return np.asarray(np.sign(p - 0.5) * np.sqrt(2 * (np.sqrt(middle**2 - log / a) - middle)))


def _softmax_zero(scores: Value) -> Value:
    """Softmax over the scores that are not zero. A row without any is a division by zero."""
    counts = banded(greater(absolute(scores), _ZERO))
    scores = where(counts, scores, -largest(-scores, [-1]))
    powers = function(decay, scores - largest(scores, [-1])) * counts
    return powers / total(powers, [-1])


_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": lambda scores: function(special.expit, scores),
    "SOFTMAX": lambda scores: softmax(scores, -1),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": lambda scores: function(_probit, scores),
}


def as_rows(x: Value) -> Value:
    """x, or a single sample as one row."""
    return reshape(x, (1, x.size)) if x.rank < 2 else x


def transformed(scores: Value, post_transform: str) -> Value:
    """The scores after their `post_transform`."""
    if post_transform not in _TRANSFORMS:
        raise UnsupportedError(f"the post_transform {post_transform} is not supported")
    if scores.shape[-1] == 1 and post_transform not in ("NONE", "PROBIT"):
        raise UnsupportedError(f"runtimes disagree on the {post_transform} of a single score")
    return _TRANSFORMS[post_transform](scores)


def both_classes(score: Value, post_transform: str, *, centred: bool) -> Value:
    """Two columns from the second class's score, which is a margin if `centred`."""
    if post_transform == "LOGISTIC":
        score, centred = function(special.expit, score), False
    elif post_transform != "NONE":
        raise UnsupportedError(f"runtimes disagree on the {post_transform} of a single score")
    return concat([-score if centred else 1 - score, score], 1)


def labels_of(winner: Value, labels: Sequence[int] | Sequence[str], node: Node) -> Value:
    """The label of each row's winning class. A word is given by its number."""
    words = [label for label in labels if isinstance(label, str)]
    numbers = node.output_codes(words) if words else np.array(labels, np.int64)
    index = reshape(winner, (-1,))
    return index if np.array_equal(numbers, np.arange(len(labels))) else lookup(index, numbers)
