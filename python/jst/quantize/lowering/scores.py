"""Shared compositions of the classical models: from raw scores to probabilities and labels."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jst.quantize.algebra import concat, function, lookup, reshape
from jst.quantize.lowering.probability import softmax
from jst.quantize.lowering.registry import Node
from jst.quantize.real import UnsupportedError, Value

_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": lambda scores: function(special.expit, scores),
    "SOFTMAX": lambda scores: softmax(scores, -1),
}


def as_rows(x: Value) -> Value:
    """x, or a single sample as one row."""
    return reshape(x, (1, x.size)) if x.rank < 2 else x


def transformed(scores: Value, post_transform: str) -> Value:
    """The scores after their `post_transform`."""
    if post_transform not in _TRANSFORMS:
        raise UnsupportedError(f"the post_transform {post_transform} is not supported")
    if scores.shape[-1] == 1 and post_transform != "NONE":
        raise UnsupportedError(f"runtimes disagree on the {post_transform} of a single score")
    return _TRANSFORMS[post_transform](scores)


def both_classes(score: Value, post_transform: str, *, centred: bool) -> Value:
    """Two columns from the second class's score, which is a margin if `centred`."""
    if post_transform == "LOGISTIC":
        score, centred = function(special.expit, score), False
    else:
        score = transformed(score, post_transform)
    return concat([-score if centred else 1 - score, score], 1)


def labels_of(winner: Value, labels: Sequence[int] | Sequence[str], node: Node) -> Value:
    """The label of each row's winning class. A word is given by its number."""
    words = [label for label in labels if isinstance(label, str)]
    numbers = node.output_codes(words) if words else np.array(labels, np.int64)
    index = reshape(winner, (-1,))
    return index if np.array_equal(numbers, np.arange(len(labels))) else lookup(index, numbers)
