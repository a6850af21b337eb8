"""What cannot be lowered is named, all at once, and without echoes."""

import numpy as np
import onnx_ir as ir
import pytest

from jst.errors import ModelError
from jst.graph.prepare import prepare
from jst.quantize.lowering import find_problems, lower
from tests.quantize.lowering.helpers import build, normal, problems

X = {"x": normal(1, 1, 4, 4)}


def test_every_bad_node_is_listed_in_one_error():
    body = "[first] a = Det(x) r = Relu(a) [second] b = other.Magic(r) [third] y = Hardmax(b)"
    with pytest.raises(ModelError, match=r"(?s)'first'.*'second'.*'other'.*'third'.*--cut-at"):
        lower(prepare(build(body, X)))


@pytest.mark.parametrize(
    "body",
    [
        "[bad] a = other.Magic(x) r = Relu(a) y = Softmax(r)",
        "[bad] a = NonZero(x) f = Cast<to=1>(a) y = Relu(f)",
        "[bad] a = other.Magic(x) y = Reshape(x, a)",
        "[bad] y = other.Relu(x)",
    ],
)
def test_nothing_echoes_a_first_problem(body):
    assert [problem.node for problem in problems(body, X)] == ["bad"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Reshape(x, n)", "shape"),
        ("y = CumSum(x, n)", "'axis' is not constant"),
        ("y = Div(x, zero)", "divides by zero"),
        ("y = Add(x, nan)", "nan"),
        ("t = Tanh(x) y = Equal(t, x)", "survive rounding"),
        ("t = Tanh(x) y = Equal(t, tenth)", "survive rounding"),
        ("y = Pow(n, n)", "int64"),
        ("y = Cast<to=8>(x)", "string"),
        ('y = MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(x)', "disagree"),
    ],
)
def test_reasons(body, reason):
    (problem,) = problems(body, X | {"n": np.array([2])}, zero=0.0, nan=np.nan, tenth=0.1)
    assert reason in problem.reason


def test_an_empty_input():
    (problem,) = problems("y = Concat<axis=0>(x, x)", {"x": normal(0, 3)})
    assert (problem.node, problem.op_type) == ("x", "input")
    assert "empty" in problem.reason


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Concat<axis=0>(x, x)", "repeats an input's text"),
        ("y = Cast<to=1>(x)", "numbers out of text"),
        ("y = Equal(x, z)", "told apart"),
    ],
)
def test_what_cannot_be_done_with_words(body, reason):
    (problem,) = problems(body, dict.fromkeys("xz", np.array(["a"], object)))
    assert reason in problem.reason


def test_unknown_attribute_is_not_ignored():
    model = prepare(build("y = Relu(x)", X))
    model.graph[0].attributes["slope"] = ir.AttrFloat32("slope", 0.1)
    (problem,) = find_problems(model)
    assert "'slope'" in problem.reason


def test_values_know_their_layer_and_source():
    body = "[dense] a = Gemm(x, w, b) [same] y = Identity(a)"
    sample = {"x": normal(1, 2), "flag": np.array([True])}
    graph = lower(prepare(build(body, sample, w=normal(2, 2), b=normal(2))))
    assert [value.integer for value in graph.inputs.values()] == [False, True]
    assert {value.layer for value in graph.values() if value.op is not None} == {"dense"}
    assert [value.source for value in graph.outputs.values()] == ["a"]
    assert not graph.quantized
