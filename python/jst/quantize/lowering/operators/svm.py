"""Support vector machines (ai.onnx.ml)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jst.quantize.algebra import concat, function, matmul
from jst.quantize.lowering.compare import arg_max, greater
from jst.quantize.lowering.coupling import coupled, coupled_pair
from jst.quantize.lowering.registry import ML, Node, lowers
from jst.quantize.lowering.scores import as_rows, labels_of, transformed
from jst.quantize.lowering.sums import total
from jst.quantize.real import UnsupportedError, Value
from jst.tensors import Array, Reals

_SUREST = 1e-7
"""No pair of classes gets a probability nearer than this to 0 or 1."""


@lowers("SVMRegressor", domain=ML)
def _svm_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (0, 0, 0),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> Value:
    if post_transform != "NONE":
        raise UnsupportedError(f"runtimes disagree on the {post_transform} of a single score")
    weights = np.reshape(coefficients, (-1, 1))
    if n_supports:
        score = _kernel_sums(as_rows(x), support_vectors, weights, kernel_type, kernel_params)
    else:
        score = matmul(as_rows(x), weights)
    score = score + rho[0]
    return 2 * greater(score, 0) - 1 if one_class else score


@lowers("SVMClassifier", domain=ML)
def _svm_classifier(
    x: Value,
    *,
    node: Node,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (0, 0, 0),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Value, Value]:
    classes = len(classlabels_strings or classlabels_ints)
    if not sum(vectors_per_class):
        if classes == 2 and node.needs(0):
            raise UnsupportedError("runtimes disagree on two labels without support vectors")
        scores = matmul(as_rows(x), np.reshape(coefficients, (classes, -1)).T) + rho[0]
        winner = arg_max(scores, 1)
    else:
        weights = _pair_weights(coefficients, vectors_per_class)
        sums = _kernel_sums(as_rows(x), support_vectors, weights, kernel_type, kernel_params)
        scores = sums + np.array(rho)
        winner = arg_max(_votes(scores, classes), 1)
        if prob_a:
            scores = _probabilities(scores * np.array(prob_a) + np.array(prob_b), classes)
        elif classes == 2 and post_transform == "NONE":
            scores = concat([-scores, scores], 1)
    return labels_of(winner, classlabels_ints or classlabels_strings, node), transformed(
        scores, post_transform
    )


def _kernel_sums(
    x: Value, vectors: Sequence[float], weights: Array, kernel: str, parameters: Sequence[float]
) -> Value:
    """The kernel of each row with each support vector, times `weights`."""
    support = np.reshape(vectors, (len(weights), x.shape[1]))
    gamma, shift, degree = parameters
    if kernel == "LINEAR":
        return matmul(x, support.T @ weights)
    if kernel == "RBF":
        # |x − s|² = |x|² − 2 x·s + |s|², whose terms cancel least around the vectors' centre.
        centre = support.mean(axis=0)
        x, support = x - centre, support - centre
        squares = total(x * x, [1]) + (matmul(x, -2 * support.T) + (support**2).sum(axis=1))
        return matmul(function(lambda v: np.exp(-gamma * np.maximum(v, 0)), squares), weights)
    curves: dict[str, Callable[[Reals], Reals]] = {"POLY": lambda v: v**degree, "SIGMOID": np.tanh}
    return matmul(function(curves[kernel], matmul(x, gamma * support.T) + shift), weights)


def _pair_weights(coefficients: Sequence[float], counts: Sequence[int]) -> Array:
    """Each support vector's weight in the contest of each pair of classes i < j."""
    owners = np.repeat(np.arange(len(counts)), counts)
    table = np.reshape(coefficients, (len(counts) - 1, len(owners)))
    pairs = zip(*np.triu_indices(len(counts), 1), strict=True)
    return np.stack([table[j - 1] * (owners == i) + table[i] * (owners == j) for i, j in pairs], 1)


def _votes(margins: Value, classes: int) -> Value:
    """How many contests each class wins. A positive margin goes to the first of the pair."""
    first, second = np.eye(classes, dtype=np.int64)[np.array(np.triu_indices(classes, 1))]
    return matmul(greater(margins, 0), first - second) + np.asarray(second.sum(axis=0))


def _probabilities(logits: Value, classes: int) -> Value:
    """Each class's probability, from the log odds of the second class in each pair."""

    def pairwise(v: Array) -> Array:
        return np.asarray(np.clip(special.expit(-v), _SUREST, 1 - _SUREST))

    if classes > 2:
        return coupled(function(pairwise, logits), classes)
    first = function(lambda v: coupled_pair(pairwise(v)), logits)
    return concat([first, 1 - first], 1)
