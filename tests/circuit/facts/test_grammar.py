"""Which texts are facts, and about which elements."""

import json

import numpy as np
import pytest

from jst.circuit.facts import fact_ports, fact_values
from jst.errors import JstError
from jst.int64.graph import Graph
from tests.circuit.facts.helpers import echo, stated

X = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("y", X),
        ("y[0,-1]", X[0, -1]),
        (" y [ 1 , 2 , 3 ] ", X[1, 2, 3]),
        ("y[..., 1]", X[..., 1]),
        ("y[:, ::-2, 1:]", X[:, ::-2, 1:]),
        ("y[-1, :2, -3 : 99 : 2,]", X[-1, :2, -3:99:2]),
        ("y[1][0]", X[1][0]),
        ("y[0, None, 1]", X[0, None, 1]),
        ("y[0, :, [3, 0, 0]]", X[0, :, [3, 0, 0]]),
        ("y[[1]]", X[[1]]),
    ],
)
def test_a_part_is_numpys(text, part):
    graph = echo(X.shape)
    assert stated(graph, text, X) == np.ravel(part).tolist()
    assert fact_ports(graph, [text])[0].tensor.shape == np.shape(part)


@pytest.mark.parametrize(
    "name", ["/head/Gemm:0", "my score", "p(yes)", "a>b", "out[0]", "größe", "7", "argmax", ".*"]
)
def test_a_name_stands_as_it_is_or_in_quotes(name):
    graph, outputs = echo((2,), name=name), {name: np.array([1, 5])}
    for spelling in (name, json.dumps(name), json.dumps(name, ensure_ascii=False)):
        texts = [spelling, f"{spelling}[0]", f"argmax({spelling})", f"{spelling}>2"]
        assert fact_values(graph.outputs, texts, outputs) == [[1, 5], [1], [1], [0, 1]]


def test_a_text_with_two_readings_needs_quotes():
    graph = Graph((), (*echo((2,), name="a").outputs, *echo((1,), name="a[0]").outputs))
    with pytest.raises(JstError, match="double quotes"):
        fact_ports(graph, ["a[0]"])
    outputs = {"a": np.array([1, 2]), "a[0]": np.array([3])}
    assert fact_values(graph.outputs, ['"a"[0]', '"a[0]"'], outputs) == [[1], [3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "names no output") for text in ("", "z", "yy > 1", "__import__('os')")),
        *(
            (text, "none of the allowed forms")
            for text in (
                *("y == 1", "y => 1", "1 < y", "0 < y < 1", "y > y", "y >", "y + 1", "y.T"),
                *("y > nan", "y > inf", "y > 1/2", "y > 0,5", "y > 1_0", "y > 0x1", "y > ٣"),
                *("y > 1e99999", "y[]", "y[0", "y[0.5]", "y[1 2]", "y[1+1]", "y[:::]", "y\n> 1"),
                *("argmin(y)", "argmax(y, 0)", "argmax(y) > 1", "argmax(y > 1)", "argmax(y)[0]"),
                *(f"y[{entry * 200}x]" for entry in ("0 ,", " : ,", "1 : 2 : ,", "None , ")),
            )
        ),
        ("y[2]", r"out of bounds(.|\n)*shape \[2, 3, 4\]"),
        ("y[0,0,0,0]", "too many indices"),
        ("y[...,...]", "single ellipsis"),
        ("y[::0]", "step cannot be zero"),
        ("y[1:1]", "selects no value"),
        ("argmax(y[0,0,0])", "no last axis"),
    ],
)
def test_anything_else_is_refused(text, cause):
    with pytest.raises(JstError, match=cause):
        fact_ports(echo(X.shape), [text])


def test_words_can_be_revealed_but_not_ordered():
    graph = echo((2,), (0, 1), words=("no", "yes"))
    assert fact_ports(graph, ["y[1]"])[0].encoding.decode([1], ()) == ["yes"]
    for text in ("y > 0", "argmax(y)"):
        with pytest.raises(JstError, match="no order"):
            fact_ports(graph, [text])
