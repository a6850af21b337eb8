"""Inputs of every type, awkward outputs, and what a user is told about a value out of range."""

import os
import signal
import threading
from fractions import Fraction

import ml_dtypes
import numpy as np
import onnx
import pytest

from jst.errors import DataError, ModelError, OutOfRangeError
from jst.int64 import movement, ops
from jst.int64.graph import Graph, apply, constant
from jst.int64.interval import INT64, Interval
from jst_ops import arithmetic
from tests.int64.helpers import checked_input, output

ANYTHING = (INT64.low - 1, INT64.high)


def passthrough(shape, bounds=ANYTHING, **options):
    port, x = checked_input("x", shape, bounds, **options)
    return Graph((port,), (output("y", x),))


def message(runs, sample):
    """What `evaluate` and Int64Session both say."""
    said = set()
    for run in runs[:2]:
        with pytest.raises(OutOfRangeError) as caught:
            run(sample)
        said.add(caught.value.details)
    (text,) = said
    return text


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_reals_round_half_to_even(dtype, runners):
    x = np.array([0.125, 0.375, -0.125, -0.625, 0.3, -0.0, 49152], dtype)
    runs = runners(passthrough(x.shape, scale=4, dtype=dtype))
    for run in runs[:2] if dtype is ml_dtypes.bfloat16 else runs:
        assert run({"x": x})["y"].tolist() == [0, 2, 0, -2, 1, 0, 196608]


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers_are_scaled_exactly(dtype, runners):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = [max(low, -(INT64.high // 3)), 1, min(high, INT64.high // 3)]
    for run in runners(passthrough((3,), scale=3, dtype=dtype)):
        assert run({"x": np.array(values, dtype)})["y"].tolist() == [3 * v for v in values]


@pytest.mark.parametrize(
    ("value", "dtype", "shown"),
    [
        (np.nan, "f4", "nan"),
        (np.inf, "f2", "inf"),
        (-np.inf, "f8", "-inf"),
        (1e308, "f8", "1e+308"),
        (2.0**62, "f4", "4.61"),
        (2**62, "i8", "4.61"),
        (-(2**63), "i8", "-9.22"),
        (2**64 - 1, "u8", "1.84"),
    ],
)
def test_what_has_no_int64_form_fails_the_widest_check(value, dtype, shown, runners):
    runs = runners(passthrough((2,), scale=2, dtype=dtype))
    sample = {"x": np.array([1, value], dtype)}
    assert f"Tensor 'x' holds {shown}" in message(runs, sample)
    for run in runs[2:]:
        with pytest.raises(Exception, match="Tensor 'x' is out of range"):
            run(sample)
    assert all(run({"x": np.ones(2, dtype)})["y"].tolist() == [2, 2] for run in runs)


def test_a_packed_input_type_is_refused(runners):
    with pytest.raises(ModelError, match="type int4"):
        runners(passthrough((2,), dtype=ml_dtypes.int4))


@pytest.mark.parametrize("bounds", [(1, 5), (-5, -2), (-1, -1), (0, 0)])
def test_a_check_holds_exactly_its_bounds(bounds, runners):
    for run in runners(passthrough((), bounds)):
        for value in range(-7, 8):
            if bounds[0] <= value <= bounds[1]:
                assert run({"x": np.array(float(value))})["y"].tolist() == value
            else:
                with pytest.raises(Exception, match="Tensor 'x'"):
                    run({"x": np.array(float(value))})


def test_the_error_names_the_headroom_that_holds_later_tensors_too(runners):
    port, x = checked_input("x", (2,), (-64, 64), scale=8, headroom=4.0, peak=2.0)
    square = apply(ops.Mul(), x, x)
    check = ops.RangeCheck(Interval(0, 1024), "square", 4.0, 4.0)
    y = apply(check, square, scale=Fraction(64))
    runs = runners(Graph((port,), (output("y", y),)))
    text = message(runs, {"x": np.array([1, -10.0])})
    assert "Tensor 'x' holds -10, outside its checked range [-8, 8].\n--headroom 26 would" in text
    text = message(runs, {"x": np.array([1, 5.0])})
    assert "Tensor 'square' holds 25, outside its checked range [0, 16].\n--headroom 7 " in text


def test_without_calibration_the_error_names_other_remedies(runners):
    runs = runners(passthrough((), (-(2**31), 2**31), scale=2**18))
    text = message(runs, {"x": np.array(8192.001)})
    assert "holds 8192.001, outside its checked range [-8192, 8192]" in text
    assert "--input-range" in text
    assert "--headroom" not in text


def test_awkward_outputs_and_an_unused_input(runners, path):
    port, x = checked_input("x", (2,), (-9, 9))
    unused, _ = checked_input("unused", (), (0, 1))
    scalar = apply(ops.Relu(), apply(movement.Take(0, np.array(1)), x))
    scalar.source = "x"
    empty = apply(ops.Relu(), apply(movement.Take(0, np.zeros(0, int)), x))
    ends = {"x": x, "a": scalar, "b": scalar, "fixed": constant([7]), "empty": empty}
    graph = Graph((port, unused), tuple(output(*end) for end in ends.items()))
    for run in runners(graph):
        values = run({"x": np.array([-1.0, 3.0]), "unused": np.array(0.0)})
        expected = {"x": [-1, 3], "a": 3, "b": 3, "fixed": [7], "empty": []}
        assert {name: value.tolist() for name, value in values.items()} == expected
    onnx.checker.check_model(path, full_check=True)
    assert [value.name for value in onnx.load(path).graph.output] == ["x_1", *list(ends)[1:]]


def test_samples_are_taken_as_they_are_stored(runners):
    expected = np.arange(6).reshape(2, 3)
    forms = [expected, expected.astype(">f4"), np.asfortranarray(expected, "f4"), expected.tolist()]
    for run in runners(passthrough((2, 3), dtype="f4"))[:2]:
        assert all(np.array_equal(run({"x": form})["y"], expected) for form in forms)


@pytest.mark.parametrize(
    ("sample", "said"),
    [
        ({"z": [1]}, "no input 'x'"),
        ({"x": [1, 2]}, r"shape \[2\]"),
        ({"x": [1.5]}, "no integer"),
        ({"x": [300]}, "does not fit uint8"),
        ({"x": ["1"]}, "takes uint8"),
    ],
)
def test_a_sample_that_does_not_fit_is_refused(sample, said, runners):
    for run in runners(passthrough((1,), dtype="u1"))[:2]:
        with pytest.raises(DataError, match=said):
            run(sample)


def test_ctrl_c_inside_a_kernel_is_an_ordinary_interrupt(runners, monkeypatch):
    port, x = checked_input("x", (1,), (0, 9))
    run = runners(Graph((port,), (output("y", apply(ops.Rescale(2), x)),)))[1]

    def interrupted(x, divisor):
        os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait(0.05)
        return x

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(arithmetic, "floor_divide", interrupted)
        run({"x": np.array([4.0])})
    assert run({"x": np.array([4.0])})["y"].tolist() == [2]
