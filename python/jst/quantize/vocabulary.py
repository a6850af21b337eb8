"""Recognizes a language model's scores, and how often rounding changes the token that wins."""

from collections.abc import Iterable

import numpy as np

from jst.int64 import ops
from jst.quantize.batches import Node
from jst.tensors import Array

_CLOSE_SHARE = 0.25


def token_scores(nodes: Iterable[Node], outputs: Iterable[Node]) -> list[Node]:
    """The outputs that have, at each position, a score for every row of the largest embedding."""
    tables = [x.operands[1].shape for x in nodes if isinstance(x.op, ops.Lookup)]
    words = max((shape[0] for shape in tables if len(shape) == 2 and shape[1] > 1), default=0)
    return [x for x in outputs if len(x.shape) >= 2 and x.shape[-1] == words > 1]


def changed_tokens(pairs: Iterable[tuple[Array, Array]]) -> float:
    """The expected share of positions with another winner, from right and rounded scores.

    Few positions show few changes. But they show how dense close races are, and by how much a
    lead moves: half of the races that are closer than that go the other way.
    """
    leads = np.concatenate([_leads(wanted, got) for wanted, got in pairs])
    close = np.quantile(leads[:, 0], _CLOSE_SHARE)
    moved = np.abs(leads[:, 1] - leads[:, 0]).mean()
    return float(moved / 2 * _CLOSE_SHARE / close) if close else 0.0


def _leads(wanted: Array, got: Array) -> Array:
    """For each position, the right winner's lead over the runner-up, in both sets of scores."""
    wanted, got = (x.reshape(-1, x.shape[-1]) for x in (wanted, got))
    second, first = np.argpartition(wanted, -2)[:, -2:].T
    rows = np.arange(len(wanted))
    return np.stack([x[rows, first] - x[rows, second] for x in (wanted, got)], 1)
