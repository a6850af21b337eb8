"""Attention masks of −inf or the lowest float."""

import numpy as np
import pytest

from jst.errors import OutOfRangeError
from tests.quantize.lowering.helpers import (
    agrees,
    agrees_without_data,
    circuit_outputs,
    normal,
    problems,
)

LOWEST = float(np.finfo(np.float32).min)
OPEN = np.array([[1, 1, 0, 0], [1, 0, 1, 1], [0, 0, 0, 1]])
CLOSED_ROW = OPEN * [[1], [1], [0]]
SCORES = normal(3, 4) * 3


@pytest.mark.parametrize("low", [-np.inf, LOWEST, -1e9, -1e4])
@pytest.mark.parametrize("masking", ["Add(x, mask)", "Where(keep, x, low)", "Where(c, x, low)"])
def test_mask_before_softmax(masking, low):
    constants = {"mask": np.where(OPEN, 0, low).astype("f"), "keep": OPEN > 0, "low": low}
    seen = [{"x": normal(3, 4, seed=n) * 3, "c": np.roll(OPEN, n) > 0} for n in (4, 8)]
    agrees(f"s = {masking} y = Softmax(s)", {"x": SCORES, "c": OPEN > 0}, seen, **constants)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize(("op", "size"), [("Add", LOWEST), ("Add", -1e9), ("Sub", 1e30)])
def test_mask_from_an_input_swallows_scores_even_in_a_closed_row(op, size, dtype):
    body = f"f = Cast<to=1>(m) n = Sub(one, f) k = Mul(n, size) s = {op}(x, k) y = Softmax(s)"
    for check in (agrees, agrees_without_data):
        check(body, {"x": SCORES, "m": CLOSED_ROW.astype(dtype)}, one=1.0, size=size)


def test_fraction_of_a_mask_is_a_named_error():
    sample = {"x": SCORES, "m": OPEN.astype("f")}
    graph = agrees("k = Mul(m, low) s = Add(x, k) y = Softmax(s)", sample, low=LOWEST)
    with pytest.raises(OutOfRangeError):
        circuit_outputs(graph, sample | {"m": sample["m"] / 10_000})


def test_two_masks_and_a_spelled_out_softmax():
    body = """w = Where(causal, x, low) k = Where(c, zero, low) a = Add(w, k) s = Div(a, eight)
        m = ReduceMax(s, last) d = Sub(s, m) e = Exp(d) t = ReduceSum(e, last) y = Div(e, t)"""
    constants = {"causal": np.tri(3, 4, 1, bool), "low": LOWEST, "zero": 0.0, "eight": 8.0}
    agrees(body, {"x": SCORES, "c": OPEN > 0}, last=[-1], **constants)


@pytest.mark.parametrize(
    "after", ["y = Identity(s)", "y = LogSoftmax(s)", "t = Mul(s, tiny) y = Softmax(t)"]
)
def test_mask_that_would_show_is_refused(after):
    mask = np.where(OPEN, 0, LOWEST).astype("f")
    (problem,) = problems(f"s = Add(x, mask) {after}", {"x": SCORES}, mask=mask, tiny=1e-38)
    assert problem.op_type == "Add"
    assert "Softmax" in problem.reason


@pytest.mark.parametrize("node", ["Clip(x, low, one)", "Clip(x, one, high)", "Max(low, x)"])
def test_enormous_bounds_vanish(node):
    agrees(f"y = {node}", {"x": SCORES}, low=LOWEST, high=np.inf, one=1.0)


def test_lowest_padding_before_a_max_pool():
    body = "p = Pad(x, pads, low) y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=0>(p)"
    sample = {"x": -np.abs(normal(1, 2, 4, 5))}
    agrees(body, sample, pads=[0, 0, 2, 0, 0, 0, 1, 1], low=-np.inf)
    (problem,) = problems(body, sample, pads=[0, 0, 3, 0, 0, 0, 0, 0], low=-np.inf)
    assert "-inf" in problem.reason
