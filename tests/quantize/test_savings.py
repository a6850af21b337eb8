"""Each saving must show in the graph, and leave the values right."""

from dataclasses import replace

import numpy as np
import pytest

from jst.backends.groth16 import count
from jst.int64 import ops
from jst.int64.graph import apply
from tests.circuit.helpers import compile_graph
from tests.quantize.helpers import error_on, made_by, normal, parse, quantized, small_cnn


def accurate(model, xs):
    graph = quantized(model, xs).graph
    assert error_on(model, graph, xs) <= 0.005
    return graph


def test_pooling_comes_before_relu_and_rescale():
    graph = accurate(small_cnn(), normal(8, 1, 2, 6, 6))
    assert [x.shape for x in made_by(graph, ops.Relu | ops.Rescale)] == [(1, 4, 3, 3)] * 2


def test_linear_steps_and_outputs_are_not_rescaled():
    model = parse(
        """(float[1,2,4,4] x) => (float[1,3] y) {
            a = Conv<pads = [1,1,1,1]>(x, w) s = Add(a, x) p = GlobalAveragePool(s)
            f = Flatten(p) y = MatMul(f, m) }""",
        w=normal(2, 2, 3, 3),
        m=normal(2, 3),
    )
    graph = accurate(model, normal(8, 1, 2, 4, 4))
    assert sum(x.size for x in made_by(graph, ops.Rescale)) <= 2
    assert not isinstance(graph.outputs[0].tensor.op, ops.Rescale | ops.RangeCheck)


def test_a_range_that_intervals_prove_is_not_checked_again():
    model = parse("(float[1,4] x) => (float[1,4] y) { h = Neg(x) y = Relu(h) }")
    graph = accurate(model, normal(8, 1, 4))
    (port,) = graph.outputs
    (check,) = port.tensor.operands
    unchecked = replace(port, tensor=apply(ops.Relu(), *check.operands))
    programs = [compile_graph(g).program for g in (graph, replace(graph, outputs=(unchecked,)))]
    stated, left_out = (sum(count(program).values()) for program in programs)
    assert isinstance(check.op, ops.RangeCheck) and stated == left_out


@pytest.mark.parametrize(
    ("body", "weights", "kept"),
    [
        ("y = Conv<group = 2>(s, w)", (4, 2, 3, 3), 0),
        ("y = Conv<pads = [1,1,1,1]>(s, w)", (3, 4, 3, 3), 2),
        ("f = Flatten(s) y = MatMul(f, w)", (100, 3), 0),
    ],
)
def test_scaling_folds_into_the_next_weights_unless_padding_forbids(body, weights, kept):
    model = parse(
        f"(float[1,4,5,5] x) => (y) {{ m = Mul(x, c) s = Add(m, d) {body} }}",
        c=normal(4, 1, 1, seed=1),
        d=normal(4, 1, 1, seed=2),
        w=normal(*weights),
    )
    graph = accurate(model, normal(8, 1, 4, 5, 5))
    per_channel = [x for x in made_by(graph, ops.Add | ops.Mul) if x.operands[1].size == 4]
    assert len(per_channel) == kept


def test_a_product_with_two_readers_is_not_folded_away():
    model = parse(
        "(float[1,4] x) => (float[1,4] y) { h = MatMul(x, w) a = Mul(h, c) y = Add(a, h) }",
        w=normal(4, 4),
        c=normal(4, seed=1),
    )
    assert len(made_by(accurate(model, normal(8, 1, 4)), ops.MatMul)) == 1


def test_channels_of_unlike_sizes_cost_no_bits():
    def bits(gains):
        model = parse(
            """(float[1,2,6,6] x) => (y) {
                a = Conv(x, w) r = Relu(a) y = Conv<group = 8>(r, depthwise) }""",
            w=normal(8, 2, 1, 1) * gains,
            depthwise=normal(16, 1, 3, 3) / np.repeat(gains, 2, axis=0),
        )
        (relu,) = made_by(accurate(model, normal(16, 1, 2, 6, 6)), ops.Relu)
        return relu.interval.peak.bit_length()

    gains = np.geomspace(1, 1 / 200, 8).reshape(8, 1, 1, 1)
    assert bits(gains) <= bits(np.ones_like(gains)) + 2


def test_a_value_that_hardly_matters_gets_fewer_bits():
    model = parse(
        """(float[1,16] x) => (y) {
            a = MatMul(x, w) [main] p = Relu(a) b = MatMul(x, v) [minor] q = Relu(b)
            c = MatMul(p, v) d = MatMul(q, faint) y = Add(c, d) }""",
        w=normal(16, 16),
        v=normal(16, 16, seed=1),
        faint=normal(16, 16, seed=2) / 64,
    )
    graph = quantized(model, normal(32, 1, 16), tolerance=1e-4).graph
    bits = {x.layer: x.interval.peak.bit_length() for x in made_by(graph, ops.Relu)}
    assert bits["minor"] <= bits["main"] - 3


def test_large_weights_take_two_bytes_even_if_one_channel_dwarfs_the_others():
    w = normal(256, 256)
    w[:, 0] *= 200
    model = parse(
        "(float[1,256] x) => (y) { h = MatMul(x, w) t = Tanh(h) y = MatMul(t, v) }",
        w=w / 64,
        v=normal(256, 4) * (np.arange(256) > 0)[:, None],
    )
    graph = accurate(model, normal(16, 1, 256))
    assert [x.value.itemsize for x in graph.tensors if x.size == w.size] == [2]
