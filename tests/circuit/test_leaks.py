"""What the quantizer could give away of weights that are later hashed."""

import numpy as np

from jst.circuit.layout import Visibility
from jst.circuit.store import to_bytes
from tests.circuit.helpers import compile_graph
from tests.quantize.helpers import parse, quantized

XS = np.random.default_rng(0).uniform(-1, 1, (32, 1, 8))


def hidden(model, xs=XS, **options):
    graph = quantized(model, xs, **options).graph
    return compile_graph(graph, Visibility(weights="hashed"))


def test_a_comparison_does_not_show_the_size_of_the_weights_before_it():
    text = """(float[1,8] x) => (bool[1,1] y) {
        [dense] a = MatMul(x, w)
        y = Greater(a, zero)
    }"""
    models = (parse(text, w=np.array([0.9, *[rest] * 7])[:, None], zero=0) for rest in (0.9, 0.01))
    dense, sparse = (hidden(m, None, input_range=(-1, 1), no_rescale=["dense"]) for m in models)
    assert dense.layout == sparse.layout
    assert to_bytes(dense.program) == to_bytes(sparse.program)


def test_a_check_that_small_weights_prove_is_not_missing():
    text = """(float[1,8] x) => (float[1,1] y) {
        a = MatMul(x, w)
        b = Add(a, a)
        y = Relu(b)
    }"""
    models = (parse(text, w=np.array([0.9, *[rest] * 7])[:, None]) for rest in (0.9, 0))
    dense, sparse = (hidden(model, None, input_range=(-2048, 2048)) for model in models)
    assert to_bytes(dense.program) == to_bytes(sparse.program)


def test_a_table_that_may_hold_learned_scalars_is_named(caplog):
    hidden(parse("(float[1,8] x) => (float[1,8] y) { y = Mul(x, gain) }", gain=1.37))
    assert "table" not in caplog.text
    text = """(float[1,8] x) => (float[1,8] y) {
        t = Tanh(x)
        [head] y = Mul(t, gain)
    }"""
    hidden(parse(text, gain=1.37))
    assert "'head'" in caplog.text and "not hidden" in caplog.text
