"""Attention masks of any size, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

from jst.errors import DataError, OutOfRangeError
from jst.graph.prepare import prepare
from jst.quantize.lowering import lower
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import (
    agrees,
    agrees_without_data,
    assert_close,
    build,
    circuit_outputs,
    float_outputs,
    floats,
    normal,
    problems,
    real_graph_outputs,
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


@pytest.mark.parametrize("closed", [OPEN, CLOSED_ROW])
def test_log_softmax_swallows_scores_too(closed):
    body = "k = Where(c, zero, low) s = Add(x, k) l = LogSoftmax(s) y = Exp(l)"
    seen = [{"x": normal(3, 4, seed=n) * 3, "c": np.roll(OPEN, n) > 0} for n in (4, 8)]
    agrees(body, {"x": SCORES, "c": closed > 0}, seen, zero=0.0, low=-1e9)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_row_that_an_input_of_large_numbers_closes_is_a_named_error(dtype):
    sample = {"x": SCORES, "m": ((OPEN - 1) * 10**9).astype(dtype)}
    seen = [sample | {"x": normal(3, 4, seed=n) * 3} for n in range(1, 9)]
    graph = agrees("f = Cast<to=1>(m) s = Add(x, f) y = Softmax(s)", sample, seen)
    with pytest.raises(OutOfRangeError, match="wholly masked row"):
        circuit_outputs(graph, sample | {"m": ((CLOSED_ROW - 1) * 10**9).astype(dtype)})


def test_a_switch_for_a_small_mask_pays_for_no_such_check():
    body = "q = Tanh(x) n = Sub(one, m) k = Mul(n, low) s = Add(q, k) y = Softmax(s)"
    graph = agrees(body, {"x": SCORES, "m": CLOSED_ROW.astype("f")}, one=1.0, low=-1e4)
    assert not any("masked row" in tensor.source for tensor in graph.tensors)


SIZES = [-np.inf, LOWEST, -1e9, -1e6, -1e4]
PADDINGS = [np.float32([row]) for row in product([0, 1], repeat=4)]
CAUSAL = {"Add": "{y} = Add({x}, future)", "Where": "{y} = Where(past, {x}, first)"}
PADDED = {
    "Add": "k = Cast<to=9>(m) b = Where(k, zero, second) {y} = Add({x}, b)",
    "Mul": "n = Sub(one, m) b = Mul(n, second) {y} = Add({x}, b)",
    "Sub": "n = Sub(m, one) b = Mul(second, n) {y} = Sub({x}, b)",
    "Where": "k = Cast<to=9>(m) {y} = Where(k, {x}, second)",
}
SOFTMAXES = [
    "y = Softmax(s)",
    "w = Max(s, lowest) y = Softmax(w)",
    "h = Div(s, eight) t = ReduceMax(h, last) d = Sub(h, t) e = Exp(d) z = ReduceSum(e, last) "
    "y = Div(e, z)",
]


def two_masks(first, second):
    past = np.tri(4, dtype=bool)
    constants = {"past": past, "future": np.where(past, 0, first).astype("f"), "last": [-1]}
    numbers = {"zero": 0.0, "one": 1.0, "eight": 8.0, "lowest": LOWEST}
    return constants | numbers | {"first": first, "second": second}


@pytest.mark.parametrize(("first", "second"), list(product(SIZES, SIZES)))
def test_two_masks_are_right_for_every_padding_and_nan_is_an_error(first, second):
    x, right = normal(4, 4) * 30, 0
    for number, (causal, padded, flip) in enumerate(product(CAUSAL, PADDED, (1, -1))):
        a, b = [CAUSAL[causal], PADDED[padded]][::flip]
        body = f"{a.format(x='x', y='u')} {b.format(x='u', y='s')} {SOFTMAXES[number % 3]}"
        model = build(body, {"x": x, "m": PADDINGS[0]}, **two_masks(first, second))
        graph = lower(prepare(model))
        for sample in ({"x": x, "m": m} for m in PADDINGS[number % 2 :: 2]):
            expected = float_outputs(model, sample)
            if np.isnan(expected["y"]).any():
                with pytest.raises(DataError):
                    real_graph_outputs(graph, sample)
            else:
                assert_close(real_graph_outputs(graph, sample), expected, 2e-3)
                right += 1
    assert right >= 32


@pytest.mark.parametrize("first", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize("second", [LOWEST, -1e9, -1e4])
def test_left_padding_that_calibration_never_saw(first, second):
    body = f"u = Add(x, future) {PADDED['Mul'].format(x='u', y='s')} y = Softmax(s)"
    seen = [{"x": normal(4, 4, seed=n), "m": np.tri(4, dtype="f")[[n % 4]]} for n in range(1, 17)]
    sample = {"x": normal(4, 4), "m": np.float32([[0, 0, 1, 1]])}
    model = build(body, sample, **two_masks(first, second))
    graph = quantize_graph(model, seen).graph
    assert_close(circuit_outputs(graph, sample), float_outputs(model, sample))


def test_a_row_of_minus_infinity_is_a_named_error():
    body, sample = "s = Where(c, x, low) y = Softmax(s)", {"x": SCORES, "c": OPEN > 0}
    seen = [sample | {"x": normal(3, 4, seed=n) * 3} for n in range(1, 9)]
    graph = agrees(body, sample, seen, low=-np.inf)
    with pytest.raises(OutOfRangeError, match="nan in y"):
        circuit_outputs(graph, sample | {"c": CLOSED_ROW > 0})


@pytest.mark.parametrize(
    "moving",
    [
        "k = Trilu(b)",
        "t = Transpose(b) k = Transpose(t)",
        "l, r = Split<axis=1, num_outputs=2>(b) k = Concat<axis=1>(r, l)",
        "l = Slice(b, front, back, last) k = Pad(l, pads, lowest)",
        "l = Slice(b, front, back, last) k = Pad(l, pads)",
        "k = ScatterND(b, place, infinite)",
        "e = Equal(b, low) n = Not(e) f = Cast<to=1>(n) k = Mul(b, f)",
    ],
)
def test_masks_are_moved_and_compared(moving):
    body = f"b = Where(c, x, low) {moving} s = Add(x, k) y = Softmax(s)"
    constants = {"front": [1], "back": [4], "last": [-1], "pads": [0, 0, 0, 1], "place": [[2, 1]]}
    sizes = {"low": -1e9, "lowest": LOWEST, "infinite": [-np.inf]}
    agrees(body, {"x": SCORES, "c": CLOSED_ROW > 0}, **constants, **sizes)


def test_a_mask_swallows_scores_even_if_something_else_reads_it():
    body = "k = Where(c, zero, low) s = Add(x, k) y = Softmax(s) z = Less(k, zero)"
    agrees(body, {"x": SCORES, "c": CLOSED_ROW > 0}, outputs="y z", zero=0.0, low=-1e9)


def test_a_large_number_that_is_no_mask_is_plain_arithmetic():
    agrees("s = Mul(x, large) y = Softmax(s)", {"x": SCORES / 1e6}, large=1e6)


def test_a_large_factor_before_a_comparison_is_no_mask():
    agrees("s = Mul(x, large) y = Equal(s, large)", {"x": floats(1, 0.5, 2)}, large=2.0**30)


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
    assert "int64 cannot hold" in problem.reason
    assert "LogSoftmax" in after or (problem.op_type == "Add" and "Softmax" in problem.reason)


@pytest.mark.parametrize("node", ["Clip(x, low, one)", "Clip(x, one, high)", "Max(low, x)"])
def test_enormous_bounds_vanish(node):
    agrees(f"y = {node}", {"x": SCORES}, low=LOWEST, high=np.inf, one=1.0)


def test_lowest_padding_before_a_max_pool():
    body = "p = Pad(x, pads, low) y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=0>(p)"
    sample = {"x": -np.abs(normal(1, 2, 4, 5))}
    agrees(body, sample, pads=[0, 0, 2, 0, 0, 0, 1, 1], low=-np.inf)
    (problem,) = problems(body, sample, pads=[0, 0, 3, 0, 0, 0, 0, 0], low=-np.inf)
    assert "-inf" in problem.reason
